import json

import pytest

from config.cluster import ClusterSource
from tests.cluster.control_plane import Refused

MINIMAL = """
apiVersion: tatara.dev/v1alpha1
kind: Project
metadata:
  name: my-project
spec:
  scm:
    provider: github
    owner: my-org
    botLogin: my-bot
    reporterLogins: [alice, ci-system]
    maintainerLogins: [alice, bob]
  autoApproveMaxSignificance: off
  agent: {setup: make}
---
apiVersion: tatara.dev/v1alpha1
kind: Repository
metadata:
  name: payments-service
spec:
  projectRef: my-project
  url: https://github.com/my-org/payments-service
  maintainerLogins: []
  agent: {image: mine}
"""


def resource(kind, name, **spec):
    return {"apiVersion": "tatara.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def project(name, **scm):
    scm = {"provider": "github", "owner": "acme", "botLogin": "bot", "reporterLogins": ["reporter"], **scm}
    return resource("Project", name, scm=scm, scmSecretRef="forge")


def repository(name, url=None):
    return resource("Repository", name, projectRef="shop", url=url or f"https://github.com/acme/{name}")


def secret(token):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "forge"}, "stringData": {"token": token}}


@pytest.fixture
async def source(cluster, settings):
    source = ClusterSource(settings)
    yield source
    await source.close()


@pytest.fixture
def settled(cluster, source, until):
    """Waits until Ready has these values for these resources, and gives the Tenants and every cause."""

    async def wait(**expected):
        async def probe():
            tenants = await source.load()
            await source.report({})
            ready = {
                name: condition
                for name, item in cluster.get("projects,repositories").items()
                for condition in item.get("status", {}).get("conditions", [])
                if condition["observedGeneration"] == item["metadata"]["generation"]
            }
            if all(ready.get(name, {}).get("status") == str(value) for name, value in expected.items()):
                return tenants, {name: condition["message"] for name, condition in ready.items()}
            return None

        return await until(probe)

    return wait


async def test_a_configuration_file_applies_as_it_is(cluster, settled, monkeypatch):
    monkeypatch.setenv("TATARA_SCM_TOKEN", "from-the-environment")
    cluster.kubectl("apply", "-f", "-", stdin=MINIMAL)
    tenants, _ = await settled(**{"my-project": True, "payments-service": True})
    policy = tenants["my-project"].policy
    assert policy.spec.auto_approve_max_significance == "off"
    assert policy.maintainers("payments-service") == []
    assert policy.reporters("payments-service") == ["alice", "ci-system"]
    assert (policy.agent("payments-service").setup, policy.agent("payments-service").image) == ("make", "mine")
    assert cluster.kubectl("get", "projects").split()[6:10] == ["my-project", "github", "my-org", "True"]


@pytest.mark.parametrize(
    ("scm", "cause"),
    [
        ({"provider": "svn"}, r'spec.scm.provider: Unsupported value: "svn"'),
        ({"sweepSeconds": 0}, r"spec.scm.sweepSeconds in body should be greater than 0"),
        ({"maintainerLogins": ["a, b"]}, r"spec.scm.maintainerLogins\[0\] in body should match"),
    ],
)
def test_a_wrong_value_is_refused_at_apply(installed, scm, cause):
    with pytest.raises(Refused, match=cause):
        installed.apply(project("shop", **scm))


async def test_a_broken_project_keeps_its_last_good_spec_on_every_replica(cluster, settings, settled, monkeypatch):
    cluster.apply(secret("one"), project("shop"), project("other"), repository("api"))
    before, _ = await settled(shop=True, other=True, api=True)

    misspelt = project("shop")
    misspelt["spec"]["scm"]["reporterLogin"] = misspelt["spec"]["scm"].pop("reporterLogins")
    cluster.apply(misspelt, project("other", owner="renamed"))
    tenants, causes = await settled(shop=False, other=True)
    assert causes["shop"] == "spec.scm.reporterLogin: unknown key. The nearest valid one is `reporterLogins`"
    assert tenants["shop"] is before["shop"]
    assert tenants["other"].policy.spec.scm.owner == "renamed"

    monkeypatch.setenv("KUBECONFIG", str(cluster.gateway))
    newcomer = ClusterSource(settings)
    assert await newcomer.load() == tenants
    await newcomer.close()

    cluster.apply(project("shop", url="https://github.example.com"))
    tenants, causes = await settled(shop=False, api=True)
    assert causes["shop"] == "spec.scm: the Repository api is not on this forge"
    assert tenants["shop"] is before["shop"]


async def test_a_broken_repository_holds_up_nothing_else(cluster, settled):
    cluster.apply(secret("one"), project("shop"), repository("web"))
    await settled(shop=True, web=True)
    twin, stray = repository("twin", "https://github.com/acme/web.git"), repository("stray", "https://a.example/b/c")
    cluster.apply(twin, stray, project("shop", maintainerLogins=["maintainer"]))
    tenants, causes = await settled(shop=True, web=True, twin=False, stray=False)
    assert causes["twin"] == "spec.url: the Repository web already has this url"
    assert list(tenants["shop"].policy.repositories) == ["web"]
    assert tenants["shop"].policy.maintainers("web") == ["maintainer"]


async def test_secrets_are_followed_and_never_shown(cluster, source, settled, until):
    async def token():
        return (await source.load())["shop"].credentials.token.get_secret_value()

    cluster.apply(project("shop"), repository("api"))
    tenants, causes = await settled(shop=False, api=False)
    assert tenants == {}
    assert causes == {
        "shop": "spec.scmSecretRef: no Secret has this name",
        "api": "spec.projectRef: the Project shop is not Ready",
    }
    cluster.apply(secret("first-token\n"))
    await settled(shop=True, api=True)
    assert await token() == "first-token"

    cluster.apply(secret("second token"))
    await settled(shop=False)
    assert await token() == "first-token"
    assert "second token" not in json.dumps(cluster.get("projects"))

    async def is_gone():
        return not await source.load()

    cluster.kubectl("delete", "project", "shop")
    await until(is_gone)
