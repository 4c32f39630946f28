"""What both relays do with a request: find its token, bound it, and clean up after its reply."""

from base64 import b64decode
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager

import anyio
from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from rules.replies import Refusal
from rules.runs import RunId

MAX_PARALLEL_REQUESTS = 16


def run_token(request: Request) -> str:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value.strip() or request.headers.get("x-api-key", "")
    try:
        return b64decode(value).decode().partition(":")[2]
    except ValueError:
        return ""


async def limited_body(request: Request, limit: int, refusal: Refusal) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    async for chunk in request.stream():
        limit -= len(chunk)
        if limit < 0:
            raise refusal
        yield chunk


class Slots:
    """Bounds the requests that one run has in flight."""

    def __init__(self) -> None:
        self._taken: Counter[RunId] = Counter()

    @contextmanager
    def take(self, run: RunId) -> Iterator[None]:
        if self._taken[run] >= MAX_PARALLEL_REQUESTS:
            raise Refusal(429, "too-many-requests", f"A run may have {MAX_PARALLEL_REQUESTS} requests in flight.")
        self._taken[run] += 1
        try:
            yield
        finally:
            self._taken -= Counter([run])


class Relayed(StreamingResponse):
    """A streamed reply that takes over `cleanup`, and runs it however the reply ends."""

    def __init__(
        self, body: AsyncIterator[bytes], status: int, headers: Mapping[str, str], cleanup: AsyncExitStack
    ) -> None:
        super().__init__(body, status, headers)
        self._cleanup = cleanup.pop_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with anyio.CancelScope(shield=True):
                await self._cleanup.aclose()
