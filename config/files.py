"""Configuration from one YAML file of Projects, Repositories and Secrets."""

import asyncio
import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ValidationError

from config.catalog import ConfigError, Tenant
from config.documents import Document, KeyPath, YamlError, read_documents
from config.mistakes import dotted, mistakes
from config.tenants import build_tenants
from crds.base import Metadata, Model
from crds.project import Project
from crds.repository import Repository

MAX_BYTES = 1_000_000
MAX_REPORTED = 10
_SETTLE_SECONDS = 0.2


def _decoded(text: str) -> str:
    try:
        return base64.b64decode("".join(text.split()), validate=True).decode()
    except ValueError:
        raise ValueError("expected base64. Plain text goes under `stringData`") from None


class Secret(Model):
    api_version: Literal["v1"] = "v1"
    kind: Literal["Secret"]
    metadata: Metadata
    type: Literal["Opaque"] = "Opaque"
    data: dict[str, Annotated[str, AfterValidator(_decoded)]] = {}
    string_data: dict[str, str] = {}


Kind = Project | Repository | Secret
KINDS: dict[str, type[Kind]] = {"Project": Project, "Repository": Repository, "Secret": Secret}


class FileSource:
    def __init__(self, path: Path, environ: Mapping[str, str] = os.environ) -> None:
        self._path, self._environ = path, environ
        self._raw: bytes | None = None
        self._tenants: dict[str, Tenant] = {}
        self._error: str | None = None

    async def load(self) -> dict[str, Tenant]:
        raw = self._read()
        if self._raw not in (None, raw):
            # The first half of a file can be valid and lack a restriction, so wait until the writer has finished.
            earlier = None
            while raw != earlier:
                await asyncio.sleep(_SETTLE_SECONDS)
                earlier, raw = raw, self._read()
        if raw != self._raw:
            try:
                tenants = await asyncio.to_thread(parse, raw, str(self._path), self._environ)
            except ConfigError as error:
                self._error = str(error)
            else:
                unchanged = {name: old for name, old in self._tenants.items() if tenants.get(name) == old}
                self._tenants, self._error = tenants | unchanged, None
            self._raw = raw
        if self._error:
            raise ConfigError(self._error)
        return self._tenants

    def _read(self) -> bytes:
        try:
            with self._path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except FileNotFoundError:
            raise ConfigError(f"{self._path}: no such file. `tatara init REPO_URL` writes one.") from None
        except OSError as error:
            raise ConfigError(f"{self._path}: {error.strerror}.") from None


def parse(raw: bytes, filename: str, environ: Mapping[str, str] = os.environ) -> dict[str, Tenant]:
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{filename}: larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        documents = read_documents(raw)
    except YamlError as error:
        raise ConfigError(f"{filename}:{error.line}: {error}.") from None

    report = _Report(filename)
    found = [(resource, document) for document in documents if (resource := _validate(document, report))]
    report.raise_if_any()
    projects = [resource for resource, _ in found if isinstance(resource, Project)]
    if not projects:
        raise ConfigError(f"{filename}: there is no Project in this file. `tatara init REPO_URL` writes one.")

    secrets: dict[str, dict[str, str]] = {}
    for resource, document in found:
        if isinstance(resource, Secret):
            if resource.metadata.name in secrets:
                report.add(document, ("metadata", "name"), "another Secret already has this name")
            secrets[resource.metadata.name] = resource.data | resource.string_data
    repositories = [resource for resource, _ in found if isinstance(resource, Repository)]
    tenants, problems = build_tenants(projects, repositories, secrets, environ)
    origin = {id(resource): document for resource, document in found}
    for problem in problems:
        report.add(origin[id(problem.resource)], problem.path, problem.message)
    report.raise_if_any()
    return tenants


class _Report:
    def __init__(self, filename: str) -> None:
        self._filename = filename
        self._entries: list[tuple[int, str]] = []

    def add(self, document: Document, path: KeyPath, message: str) -> None:
        self._entries.append((document.line(path), f"{dotted(path)}: {message}" if path else message))

    def raise_if_any(self) -> None:
        lines = [f"{self._filename}:{line}: {message}." for line, message in sorted(self._entries)]
        if len(lines) > MAX_REPORTED:
            lines[MAX_REPORTED:] = [f"And {len(lines) - MAX_REPORTED} more."]
        if lines:
            raise ConfigError("\n".join(lines))


def _validate(document: Document, report: _Report) -> Kind | None:
    model = KINDS.get(str(document.data.get("kind"))) if isinstance(document.data, dict) else None
    if not model:
        report.add(document, ("kind",), f"expected one of {', '.join(KINDS)}")
        return None
    try:
        return model.model_validate(document.data, by_name=False)
    except ValidationError as error:
        for path, message in mistakes(model, error):
            report.add(document, path, message)
        return None
