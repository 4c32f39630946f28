"""What every client shares: calls below one repository's path, the meaning of a 404, and a short memory."""

import time
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from datetime import datetime, timedelta
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote

import httpx
from cachetools import TTLCache

from forges.base import Forge, GitRemote
from forges.errors import Denied, Gone
from forges.http import Http, Json, NotFound, Params, decoded, forge_time, paged
from rules.facts import Fact, Ref

T = TypeVar("T")
MEMORY_SECONDS = 60
LABEL_COLOUR = "6e7781"


class Location(Fact):
    name: str
    """The Repository's name."""
    address: str
    """The forge's web address."""
    path: str
    """The repository's path there, such as acme/api."""


def segment(text: str) -> str:
    """Text as one part of a URL's path, even if it is `..`."""
    escaped = quote(text, safe="")
    return escaped if escaped.strip(".") else escaped.replace(".", "%2E")


class RestForge(Forge):
    PAGE_SIZE: ClassVar[int] = 100
    PAGE_SIZE_KEY: ClassVar[str] = "per_page"

    def __init__(self, http: Http, location: Location, prefix: str) -> None:
        self.http = http
        self.location = location
        self.prefix = prefix
        self.memory: TTLCache[str, Any] = TTLCache(256, MEMORY_SECONDS)

    def ref(self, number: int, is_mr: bool = False) -> Ref:
        return Ref(repo=self.location.name, number=number, is_mr=is_mr)

    async def remembered(self, key: str, read: Callable[[], Awaitable[T]]) -> T:
        try:
            value: T = self.memory[key]
        except KeyError:
            value = self.memory[key] = await read()
        return value

    async def repository(self) -> Json:
        return await self.remembered("repository", self._read_repository)

    async def _read_repository(self) -> Json:
        try:
            return decoded(await self.http.send("GET", self.prefix))
        except NotFound as error:
            raise Denied(f"{self.location.path} does not exist, or the bot may not see it") from error

    async def send(
        self, method: str, path: str, body: Json = None, params: Params | None = None, expect: Container[int] = ()
    ) -> httpx.Response:
        try:
            return await self.http.send(method, self.prefix + path, body, params, expect)
        except NotFound as error:
            self.memory["repository"] = await self._read_repository()
            raise Gone(str(error)) from error

    async def get(self, path: str, **params: str | int | None) -> Json:
        return decoded(await self.send("GET", path, params=params))

    async def write(self, method: str, path: str, /, **body: Json) -> Json:
        """Fields that are None are left out."""
        return decoded(await self.send(method, path, {key: value for key, value in body.items() if value is not None}))

    async def page(self, path: str, limit: int, page: int, **params: str | int | None) -> list[Json]:
        return await self.get(path, **params, **{"page": page, self.PAGE_SIZE_KEY: min(limit, 50)}) or []

    def pages(
        self, path: str, key: str | None = None, /, **params: str | int | None
    ) -> AsyncIterator[tuple[httpx.Response, list[Json]]]:
        sized = {**params, self.PAGE_SIZE_KEY: self.PAGE_SIZE}
        return paged(lambda page: self.send("GET", path, params={**sized, "page": page}), self.PAGE_SIZE, key)

    async def every(self, path: str, key: str | None = None, /, **params: str | int | None) -> list[Json]:
        return [item async for _, items in self.pages(path, key, **params) for item in items]

    async def dated(
        self, path: str, enough: Callable[[Json], bool] = lambda _: False, /, **params: str | int | None
    ) -> tuple[list[Json], datetime]:
        """A listing, up to the page that ends in `enough`, and the forge's time before it began."""
        started = time.monotonic()
        found: list[Json] = []
        times = []
        async for reply, items in self.pages(path, **params):
            times.append(forge_time(reply) - timedelta(seconds=time.monotonic() - started))
            found += items
            if items and enough(items[-1]):
                break
        return found, times[0].replace(microsecond=0)

    async def remote(self, path: str, user: str) -> GitRemote:
        token = (await self.http.authorization()).partition(" ")[2]
        basic = b64encode(f"{user}:{token}".encode()).decode()
        return GitRemote(url=f"{self.location.address}/{path}.git", authorization=f"Basic {basic}")


async def unless_gone(read: Awaitable[T], default: T) -> T:
    try:
        return await read
    except Gone:
        return default
