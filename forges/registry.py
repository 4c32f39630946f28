"""The way in: a Forge for each configured Repository, and hints from a Project's webhooks."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from config.catalog import Catalog, Credentials, Tenant
from crds.vocabulary import Provider
from forges.base import Forge
from forges.errors import BadPayload, BadSignature, Denied
from forges.gitea import webhook as gitea_webhook
from forges.gitea.client import Gitea
from forges.gitea.setup import GiteaSetup
from forges.github import webhook as github_webhook
from forges.github.client import GitHub
from forges.github.setup import GitHubSetup
from forges.gitlab import webhook as gitlab_webhook
from forges.gitlab.client import GitLab
from forges.gitlab.setup import GitLabSetup
from forges.http import Pool
from forges.rest import Location
from forges.setup import Setup
from forges.webhooks import Parser
from rules.facts import Hint


class _Kind(NamedTuple):
    forge: Callable[[Pool, Location, Credentials], Forge]
    webhook: Parser
    setup: Callable[[Any], Setup]


_KINDS = {
    Provider.GITEA: _Kind(Gitea, gitea_webhook, GiteaSetup),
    Provider.GITHUB: _Kind(GitHub, github_webhook, GitHubSetup),
    Provider.GITLAB: _Kind(GitLab, gitlab_webhook, GitLabSetup),
}


class Forges:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._pools: dict[str, Pool] = {}
        self._forges: dict[tuple[str, str], tuple[object, Forge]] = {}

    def of(self, project: str, repo: str) -> Forge:
        tenant = self._catalog.tenants.get(project)
        if not tenant or repo not in tenant.policy.repositories:
            raise Denied(f"there is no Repository named {repo} in a Project named {project}")
        provider, location = tenant.policy.spec.scm.provider, _configured(tenant, repo)
        settings = provider, location, tenant.credentials
        known = self._forges.get((project, repo))
        if not known or known[0] != settings:
            pool = self._pools[project] = self._pools.get(project) or Pool(project)
            known = self._forges[project, repo] = settings, _KINDS[provider].forge(pool, location, tenant.credentials)
        return known[1]

    async def aclose(self) -> None:
        self._forges.clear()
        while self._pools:
            await self._pools.popitem()[1].client.aclose()


@asynccontextmanager
async def open_setup(provider: Provider, address: str, url: str, credentials: Credentials) -> AsyncIterator[Setup]:
    """For the repository at `url` on the forge at `address`, which need not be configured yet."""
    kind, pool = _KINDS[provider], Pool("setup")
    async with pool.client:
        yield kind.setup(kind.forge(pool, _locate(url.rpartition("/")[2], address, url), credentials))


def parse_webhook(tenant: Tenant, headers: Mapping[str, str], body: bytes) -> list[Hint]:
    secret = tenant.credentials.webhook_secret
    if not secret:
        raise BadSignature("the Project has no webhook secret")
    # The Project chooses the parser, since Gitea sends GitHub's headers too.
    parser = _KINDS[tenant.policy.spec.scm.provider].webhook
    headers = {name.lower(): value for name, value in headers.items()}
    parser.verify(secret.get_secret_value(), headers, body)
    try:
        payload = json.loads(body)
        path = (parser.repository_path(payload) or "").lower()
        repos = [repo for repo in tenant.policy.repositories if _configured(tenant, repo).path.lower() == path]
        return [hint for repo in repos for hint in parser.hints(repo, headers, payload)]
    except RecursionError as error:
        raise BadPayload("the webhook is nested too deeply") from error
    except json.JSONDecodeError as error:
        raise BadPayload("the webhook is not JSON: set its content type to application/json") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadPayload(f"the webhook has a missing or malformed field: {str(error)[:200]}") from error


def _configured(tenant: Tenant, repo: str) -> Location:
    return _locate(repo, tenant.policy.spec.scm.address, tenant.policy.repository(repo).url)


def _locate(name: str, address: str, url: str) -> Location:
    # Only the path is taken from the Repository, so that it cannot send the token to another host.
    path = urlsplit(url).path.removeprefix(urlsplit(address).path + "/")
    return Location(name=name, address=address, path=path.strip("/"))
