"""Every configuration example in the manual loads, and fits the schema for editors."""

import json
import re
from pathlib import Path
from textwrap import dedent

import jsonschema
import pytest
import yaml

from config.catalog import ConfigError
from config.files import parse
from config.schema import json_schema
from crds.project import ProjectSpec
from tests.e2e.team import merged

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    f"{page.name}-{number}": dedent(block)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"^ *```ya?ml\n(.*?)^ *```", page.read_text(), re.M | re.S), 1)
    if re.search(r"^ *(spec|apiVersion):", block, re.M)
}
SCM = {"provider": "github", "owner": "acme", "botLogin": "tatara-bot"}
PROJECT = {"kind": "Project", "metadata": {"name": "shop"}, "spec": {"scm": SCM}}
SCHEMA = jsonschema.Draft202012Validator(json_schema())


class EveryVariable(dict):
    def get(self, name, default=None):
        return "set"


def repository(name, project):
    scm = project["spec"]["scm"]
    url = f"{scm.get('url') or 'https://' + scm['provider'] + '.com'}/{scm['owner']}/{name}"
    return {
        "kind": "Repository",
        "metadata": {"name": name},
        "spec": {"projectRef": project["metadata"]["name"], "url": url},
    }


def completed(example):
    """An excerpt shows only some keys. This adds the rest, and the Repositories and Secrets that it names."""
    documents = [document for document in yaml.safe_load_all(example) if document]
    if all({"kind", "metadata"} <= document.keys() for document in documents) and len(documents) > 1:
        return documents
    project_keys = {field.alias for field in ProjectSpec.model_fields.values()}
    project, others = PROJECT, []
    for document in documents:
        guess = "Project" if document.get("spec", {}).keys() <= project_keys else "Repository"
        if (kind := document.get("kind", guess)) == "Project":
            project = merged(project, document)
        else:
            others.append(merged(repository("api", project), document) if kind == "Repository" else document)
    present = {other["metadata"]["name"] for other in others}
    named = re.findall(r"(?:repositoryRef: |mayRead: \[)([\w-]+)", example)
    others += [repository(name, project) for name in {*named} - present]
    for name in {*re.findall(r"(?:scmSecretRef: |\bname: (?=[\w-]+,?\s+key:))([\w-]+)", example)} - present:
        keys = dict.fromkeys(["token", *re.findall(r"\bkey: ([\w-]+)", example)], "set")
        others.append({"kind": "Secret", "metadata": {"name": name}, "stringData": keys})
    return [project, *others]


def load(documents):
    return parse(yaml.safe_dump_all(documents).encode(), "example.yaml", EveryVariable())


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_loads(name):
    documents = completed(EXAMPLES[name])
    assert load(documents)
    for document in documents:
        SCHEMA.validate(document)


@pytest.mark.parametrize(
    "excerpt", ["budget: {perTask: 1}", "ci: {retries: -1}", "scm: {provider: svn, url: 'http://a'}"]
)
def test_the_loader_and_the_schema_both_refuse_a_wrong_example(excerpt):
    documents = completed(f"spec:\n  {excerpt}")
    assert not all(map(SCHEMA.is_valid, documents))
    with pytest.raises(ConfigError):
        load(documents)


def test_the_schema_takes_what_people_type(terminal):
    schema = json.loads(terminal("schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    typed = """
        kind: Project
        metadata: {name: shop}
        spec:
          scm: {provider: github, owner: acme, botLogin: bot, maintainerLogins: [1234, '@maintainer']}
          autoApproveMaxSignificance: off
    """
    assert parse(typed.encode(), "typed.yaml", EveryVariable())
    for document in (yaml.safe_load(typed), None):
        jsonschema.validate(document, schema)
