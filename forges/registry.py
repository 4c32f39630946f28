"""The way in: a Forge for each configured Repository, and hints from a Project's webhooks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx

from config.catalog import Catalog, Tenant
from forges.base import Forge
from forges.errors import BadPayload, BadSignature, Denied
from forges.gitea import webhook
from forges.gitea.client import Gitea
from forges.http import Http, fixed, new_pool
from forges.rest import Location
from rules.facts import Hint


@dataclass
class _Connection:
    settings: object
    http: Http
    forges: dict[Location, Forge] = field(default_factory=dict)


class Forges:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._pools: dict[str, httpx.AsyncClient] = {}
        self._connections: dict[str, _Connection] = {}

    def of(self, project: str, repo: str) -> Forge:
        tenant = self._catalog.tenants.get(project)
        if not tenant or repo not in tenant.policy.repositories:
            raise Denied(f"there is no Repository named {repo} in a Project named {project}")
        scm = tenant.policy.spec.scm
        settings = scm.provider, scm.address, tenant.credentials
        connection = self._connections.get(project)
        if not connection or connection.settings != settings:
            # The pool holds no credentials, so it outlives them and calls under way can finish.
            pool = self._pools[project] = self._pools.get(project) or new_pool()
            if not tenant.credentials.token:
                raise Denied(f"the Project {project} has no forge token")
            authorization = fixed(f"Bearer {tenant.credentials.token.get_secret_value()}")
            http = Http(pool, project, f"{scm.address}/api/v1", authorization)
            connection = self._connections[project] = _Connection(settings, http)
        location = _locate(tenant, repo)
        if location not in connection.forges:
            connection.forges[location] = Gitea(connection.http, location)
        return connection.forges[location]

    async def aclose(self) -> None:
        self._connections.clear()
        while self._pools:
            await self._pools.popitem()[1].aclose()


def _locate(tenant: Tenant, repo: str) -> Location:
    # Only the path is taken from the Repository, so that it cannot send the token to another host.
    address = tenant.policy.spec.scm.address
    path = urlsplit(tenant.policy.repository(repo).url).path.removeprefix(urlsplit(address).path + "/")
    return Location(name=repo, address=address, path=path.strip("/"))


def parse_webhook(tenant: Tenant, headers: Mapping[str, str], body: bytes) -> list[Hint]:
    secret = tenant.credentials.webhook_secret
    if not secret:
        raise BadSignature("the Project has no webhook secret")
    headers = {name.lower(): value for name, value in headers.items()}
    webhook.verify(secret.get_secret_value(), headers, body)
    try:
        payload = json.loads(body)
        path = (webhook.repository_path(payload) or "").lower()
        repos = [repo for repo in tenant.policy.repositories if _locate(tenant, repo).path.lower() == path]
        return [hint for repo in repos for hint in webhook.hints(repo, headers, payload)]
    except RecursionError as error:
        raise BadPayload("the webhook is nested too deeply") from error
    except json.JSONDecodeError as error:
        raise BadPayload("the webhook is not JSON: set its content type to application/json") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadPayload(f"the webhook has a missing or malformed field: {str(error)[:200]}") from error
