"""Configuration from the Projects, Repositories and Secrets of one Kubernetes namespace.

A resource with a mistake in it serves with its last good spec. That spec is kept in its status, so that every
replica, however new, has the same configuration.
"""

import asyncio
import base64
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from http import HTTPStatus

from pydantic import ValidationError

from config.catalog import ConfigError, Tenant
from config.documents import KeyPath
from config.kube import REQUEST_SECONDS, RUN_TOKEN_TYPE, Kube, Mirror, Object, tolerating
from config.mistakes import dotted, mistakes
from config.settings import Settings
from config.tenants import Secrets, build_tenants
from crds.project import Project
from crds.repository import Repository

Key = tuple[str, str]
"""A resource's kind and name."""

MAX_CAUSE = 1000
OTHER_SECRETS = f"type!={RUN_TOKEN_TYPE},type!=helm.sh/release.v1"


class ClusterSource:
    def __init__(self, settings: Settings) -> None:
        self._kube = Kube(settings.namespace)
        self._mirrors: list[Mirror[Object]] = []
        self._changes = 0
        self._tenants: dict[str, Tenant] = {}
        self._items: list[Object] = []
        self._causes: dict[Key, str] = {}
        self._reported: dict[Key, object] = {}

    async def load(self) -> dict[str, Tenant]:
        self._mirrors = self._mirrors or [
            Mirror(self._kube, "Project", dict),
            Mirror(self._kube, "Repository", dict),
            Mirror(self._kube, "Secret", _decoded, fieldSelector=OTHER_SECRETS),
        ]
        await self._first_listing()
        projects, repositories, secrets = (mirror.objects for mirror in self._mirrors)
        if self._changes != (changes := sum(mirror.changes for mirror in self._mirrors)):
            self._items = [*projects.values(), *repositories.values()]
            tenants, self._causes = resolve(self._items, secrets)
            # A Project whose Secret is gone or broken has no spec that works, and goes on as it was.
            kept = {
                name: old for name, old in self._tenants.items() if name in projects and tenants.get(name, old) == old
            }
            self._tenants, self._changes = tenants | kept, changes
        return self._tenants

    async def report(self, refusals: Mapping[Key, str]) -> None:
        """Brings each Ready condition in line with what `load` found, and with what the forge refuses."""
        for item, cause in [(item, self._causes.get(_key(item), "")) for item in self._items]:
            key, refusal = _key(item), refusals.get(_key(item), "")
            # Written once, because two workers that got different answers from the forge would overwrite each other.
            verdict = (item["metadata"]["uid"], item["metadata"]["generation"], cause, refusal)
            if self._reported.get(key) != verdict:
                with tolerating(HTTPStatus.CONFLICT), tolerating(HTTPStatus.NOT_FOUND):  # It has changed since.
                    await self._kube.apply(_with_status(item, cause, refusal), "/status")
                    self._reported[key] = verdict

    async def close(self) -> None:
        for mirror in self._mirrors:
            await mirror.close()
        await self._kube.close()

    async def _first_listing(self) -> None:
        for mirror in self._mirrors:
            try:
                async with asyncio.timeout(REQUEST_SECONDS):
                    await mirror.listed.wait()
            except TimeoutError:
                raise ConfigError(mirror.error or "the Kubernetes API server does not answer") from None


def resolve(items: list[Object], secrets: Secrets) -> tuple[dict[str, Tenant], dict[Key, str]]:
    """The Tenants, and why each resource that is not Ready is not. That one steps back a spec, or is left out."""
    causes: dict[Key, str] = {}
    versions: dict[Key, list[Project | Repository]] = {}
    established = {_key(item) for item in items if _accepted(item)}
    # Of two that clash the later is blamed, so what already works comes first.
    for item in sorted(items, key=lambda item: (item["spec"] != _accepted(item), *_key(item))):
        key, model = _key(item), Project if item["kind"] == "Project" else Repository
        specs = [item["spec"], *([accepted] if (accepted := _accepted(item)) not in (None, item["spec"]) else [])]
        versions[key] = []
        for spec in specs:
            try:
                versions[key].append(model.model_validate({"metadata": {"name": key[1]}, "spec": spec}, by_name=False))
            except ValidationError as error:
                causes.setdefault(key, _words(mistakes(model, error)))
    while True:
        serving = [left[0] for left in versions.values() if left]
        tenants, problems = build_tenants(
            [each for each in serving if isinstance(each, Project)],
            [each for each in serving if isinstance(each, Repository)],
            secrets,
        )
        if not problems:
            return tenants, causes
        blamed: dict[Key, list[tuple[KeyPath, str]]] = defaultdict(list)
        for problem in problems:
            resource, path, message = problem.resource, problem.path, problem.message
            key = (resource.kind, resource.name)
            if isinstance(resource, Repository) and (parent := ("Project", resource.spec.project_ref)) in versions:
                if not versions[parent]:
                    message = f"the Project {parent[1]} is not Ready"
                elif path == ("spec", "url") and key in established and len(versions[parent]) > len(versions[key]):
                    key, path, message = parent, ("spec", "scm"), f"the Repository {resource.name} is not on this forge"
            blamed[key].append((path, message))
        for key, found in blamed.items():
            causes.setdefault(key, _words(found))
            del versions[key][0]


def _key(item: Object) -> Key:
    return item["kind"], item["metadata"]["name"]


def _accepted(item: Object) -> Object | None:
    accepted: Object | None = item.get("status", {}).get("accepted")
    return accepted


def _words(found: Iterable[tuple[KeyPath, str]]) -> str:
    return "; ".join(f"{dotted(path)}: {message}" if path else message for path, message in found)


def _decoded(secret: Object) -> Object:
    return {key: base64.b64decode(value).decode(errors="replace") for key, value in secret.get("data", {}).items()}


def _with_status(item: Object, cause: str, refusal: str) -> Object:
    metadata = item["metadata"]
    was: Object = next(iter(item.get("status", {}).get("conditions", [])), {})
    ready = {
        "type": "Ready",
        "status": "False" if cause or refusal else "True",
        "reason": "Invalid" if cause else "ForgeRefused" if refusal else "Accepted",
        "message": (cause or refusal)[:MAX_CAUSE],
        "observedGeneration": metadata["generation"],
    }
    since = was.get("lastTransitionTime") if was.get("status") == ready["status"] else None
    ready["lastTransitionTime"] = since or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    accepted = _accepted(item) if cause else item["spec"]
    status = {"conditions": [ready], **({"accepted": accepted} if accepted else {})}
    identity = {key: metadata[key] for key in ("name", "resourceVersion")}
    return {"apiVersion": item["apiVersion"], "kind": item["kind"], "metadata": identity, "status": status}
