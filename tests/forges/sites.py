"""Fixtures for a test that runs on every forge. Import them into a conftest.py, and ask for `people`."""

import os
from contextlib import closing

import pytest

from tests.forges.fakes.github import FakeGitHub
from tests.forges.fakes.gitlab import FakeGitLab
from tests.forges.people import BOT, MAINTAINER, OUTSIDER, WRITER, Site

__all__ = ["gitea_site", "github_site", "gitlab_site", "people", "provider", "site"]

ROLES = (MAINTAINER, WRITER, OUTSIDER, BOT)


def scratch_site(provider):
    """A real repository, if the environment names one. See docs/forges.md."""
    prefix = f"TATARA_TEST_{provider.upper()}"
    if f"{prefix}_URL" not in os.environ:
        return None
    tokens = {BOT: os.environ[f"{prefix}_BOT_TOKEN"], MAINTAINER: os.environ[f"{prefix}_MAINTAINER_TOKEN"]}
    return Site(provider, os.environ[f"{prefix}_URL"].rstrip("/"), tokens, scratch=os.environ[f"{prefix}_REPOSITORY"])


@pytest.fixture(scope="session")
def gitea_site(gitea):
    known = {user["login"] for user in gitea.api("GET", "/admin/users")}
    for login in set(ROLES) - known:
        gitea.add_person(login)
    tokens = {login: gitea.token(login, ("all",)) for login in ROLES} | {BOT: gitea.bot_token}
    with closing((site := Site("gitea", gitea.url, tokens)).http):
        yield site


def stand_in(provider, fake):
    with fake.running():
        site = Site(provider, fake.address, {login: fake.token(login) for login in ROLES}, fake)
        with closing(site.http):
            yield site


@pytest.fixture(scope="session")
def github_site(tmp_path_factory):
    yield from stand_in("github", FakeGitHub(tmp_path_factory.mktemp("github")))


@pytest.fixture(scope="session")
def gitlab_site(tmp_path_factory):
    yield from stand_in("gitlab", FakeGitLab(tmp_path_factory.mktemp("gitlab")))


@pytest.fixture(params=["gitea", "github", "gitlab"])
def provider(request):
    return request.param


@pytest.fixture
def site(request, provider):
    """A scratch repository only for tests marked as able to share one."""
    if request.node.get_closest_marker("scratch") and (real := scratch_site(provider)):
        with closing(real.http):
            yield real
        return
    found = request.getfixturevalue(f"{provider}_site")
    yield found
    if found.fake:
        faults, found.fake.faults, found.fake.interceptors = found.fake.faults, [], []
        assert not faults, faults[0]


@pytest.fixture
def people(site):
    return site.new_repo()
