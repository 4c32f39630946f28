"""`tatara init` and `tatara webhook`, on real Gitea and the stand-ins for GitHub and GitLab."""

import asyncio
import os
import pty
import subprocess
from pathlib import Path

import pytest

from config.files import parse
from tests.e2e.installation import TATARA
from tests.forges.people import BOT, MAINTAINER, WRITER

FILE = Path("tatara.yaml")
on_gitea = pytest.mark.parametrize("provider", ["gitea"])


@pytest.fixture
def tatara(terminal, site, monkeypatch):
    monkeypatch.setenv("TATARA_SCM_TOKEN", site.tokens[BOT])
    return terminal


def written():
    [tenant] = parse(FILE.read_bytes(), "tatara.yaml").values()
    return tenant.policy


def hooks(people):
    async def read():
        async with people.setup() as setup:
            return [hook.url for hook in await setup.webhooks()]

    return asyncio.run(read())


@pytest.mark.parametrize("private", [False, True])
def test_init_closes_intake_to_those_who_can_write(tatara, site, private):
    people = site.new_repo(private=private)
    tatara("init", people.url, "--provider", site.provider)
    scm = written().spec.scm
    assert (scm.provider, scm.address, scm.bot_login) == (site.provider, site.address, BOT)
    assert scm.maintainer_logins == scm.reporter_logins == [MAINTAINER, WRITER]
    assert scm.admit_on_mention
    assert scm.issue_reaction_scope == scm.pr_reaction_scope == ("all" if private else "labeledOrMentioned")
    assert site.tokens[BOT] not in FILE.read_text()


@on_gitea
def test_init_takes_addresses_and_logins_as_people_give_them(tatara, people):
    people.rename(f"My_Repo.{people.path[-8:]}")
    for ending in (".git", "/", "/issues/3#issuecomment-1", "/src/branch/main", "?tab=readme\n"):
        tatara("init", people.url + ending, "--force", *("--maintainer=@no", "--maintainer=007", "--maintainer=a[bot]"))
        assert [repo.spec.url for repo in written().repositories.values()] == [people.url]
        assert written().spec.scm.maintainer_logins == ["no", "007", "a[bot]"]


@on_gitea
def test_init_says_why_it_writes_nothing(tatara, site, people, gitea, model):
    own = gitea.api("POST", "/user/repos", name=f"own{people.path[-8:]}", auto_init=True)["html_url"]
    assert "Create an account" in tatara("init", own, code=1, TATARA_SCM_TOKEN=site.tokens[MAINTAINER])
    assert "may not write" in tatara("init", own, code=1)
    assert "Set TATARA_SCM_TOKEN" in tatara("init", people.url, code=1, TATARA_SCM_TOKEN="")
    assert "401" in tatara("init", people.url, code=1, TATARA_SCM_TOKEN="revoked")
    assert "does not exist" in tatara("init", f"{people.url}x", code=1)
    assert "--provider" in tatara("init", f"{model}/acme/api", code=1)
    assert "hunter2" not in tatara("init", people.url.replace("//", "//me:hunter2@"), code=1)
    assert "whole address" in tatara("init", "acme/api", code=1)
    assert "Cannot write" in tatara("init", people.url, "--config", "absent/tatara.yaml", code=1)
    assert not FILE.exists()

    FILE.write_text("mine")
    assert "--force" in tatara("init", people.url, code=1)
    assert FILE.read_text() == "mine"


@on_gitea
def test_a_webhook_needs_a_secret_and_an_administrator_and_is_added_once(tatara, site, people, monkeypatch, model):
    assert "TATARA_WEBHOOK_SECRET" in tatara("init", people.url, "--webhook", model, code=1)
    monkeypatch.setenv("TATARA_WEBHOOK_SECRET", "a-long-random-value")
    assert "TATARA_SETUP_TOKEN" in tatara("webhook", model, code=1)
    for said in ("now sends", "already sends"):
        assert said in tatara("webhook", f"{model}/", TATARA_SETUP_TOKEN=site.tokens[MAINTAINER])
    assert hooks(people) == [f"{model}/webhooks/acme"]


@on_gitea
def test_on_a_terminal_init_asks_for_what_it_lacks(terminal, site, people, model):
    keyboard, screen = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
    dialogue = [("write access: ", site.tokens[BOT]), ("no webhook): ", model), ("bot's): ", site.tokens[MAINTAINER])]
    shown = ""
    with subprocess.Popen([TATARA, "init", people.url], start_new_session=True, **streams) as process:
        os.close(screen)
        for question, answer in [*dialogue, ("Then open an issue", "")]:
            while question not in shown:
                shown += os.read(keyboard, 4096).decode()
            os.write(keyboard, f"{answer}\n".encode())
    os.close(keyboard)
    assert process.returncode == 0
    assert "export TATARA_WEBHOOK_SECRET=" in shown
    assert not any(token in shown for token in site.tokens.values())
    assert hooks(people) == [f"{model}/webhooks/acme"]
