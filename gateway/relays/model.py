"""The Messages API for agents: the run's token in, the model's key out, and every reply on the meter."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import structlog
from fastapi import APIRouter, FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from config.settings import Settings
from gateway.relays.exchange import Relayed, Slots
from gateway.relays.meter import Meter
from gateway.requests import bearer_token, limited_body
from gateway.sessions import Session, Sessions
from rules.replies import Refusal

MAX_BODY_BYTES = 32 * 2**20
"""The Messages API's own limit."""
TIMEOUT = httpx.Timeout(660, connect=10)
"""The API gives a reply that is not streamed ten minutes."""
MESSAGES, COUNT_TOKENS = "v1/messages", "v1/messages/count_tokens"
_REQUEST_HEADERS = ("anthropic-version", "anthropic-beta")
_REPLY_HEADERS = ("content-type", "request-id", "retry-after", "retry-after-ms", "x-should-retry")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
log = structlog.get_logger()


def router(sessions: Sessions, settings: Settings) -> APIRouter:
    client = httpx.AsyncClient(
        base_url=settings.anthropic_base_url, timeout=TIMEOUT, limits=httpx.Limits(max_connections=None)
    )
    key = settings.anthropic_api_key.get_secret_value().strip() if settings.anthropic_api_key else ""
    slots = Slots()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with client:
            yield

    routes = APIRouter(prefix="/model", lifespan=lifespan, include_in_schema=False)

    @routes.api_route("/{path:path}", methods=["GET", "POST"])
    async def relay(path: str, request: Request) -> Response:
        try:
            session = await sessions.open(bearer_token(request), fresh=False)
            if request.method != "POST" or path not in (MESSAGES, COUNT_TOKENS):
                raise Refusal(404, "not-relayed", f"Only POST /{MESSAGES} and /{COUNT_TOKENS} are served.")
            session.check_budget()
            if not key:
                raise _needs_a_person("no-model-key", "ANTHROPIC_API_KEY is not set where the gateway runs.")
            async with AsyncExitStack() as cleanup:
                cleanup.enter_context(slots.take(session.run))
                return await _forward(client, await _outbound(client, request, path, key), session, cleanup)
        except Refusal as refusal:
            return _refused(refusal)
        except httpx.RequestError as error:
            log.warning("model relay cannot reach the model", error=type(error).__name__)
            return _refused(_unreachable(error))
        except ClientDisconnect:
            return Response(status_code=400)

    return routes


async def _outbound(client: httpx.AsyncClient, request: Request, path: str, key: str) -> httpx.Request:
    too_large = Refusal(413, "request-too-large", f"A request may hold {MAX_BODY_BYTES // 2**20} MiB.")
    body = b"".join([chunk async for chunk in limited_body(request, MAX_BODY_BYTES, too_large)])
    headers = httpx.Headers([header for header in request.headers.raw if header[0].decode() in _REQUEST_HEADERS])
    headers.update({"x-api-key": key, "content-type": "application/json", "accept-encoding": "identity"})
    beta = {"beta": "true"} if "beta" in request.query_params else None
    return client.build_request("POST", path, params=beta, headers=headers, content=body)


async def _forward(
    client: httpx.AsyncClient, outbound: httpx.Request, session: Session, cleanup: AsyncExitStack
) -> Response:
    """An agent that hangs up does not cancel this, so what it asked for is paid for all the same."""
    meter = Meter(outbound.content)

    async def charge() -> None:
        if outbound.url.path.endswith(MESSAGES):
            for each in await asyncio.to_thread(meter.charges):
                await session.charge(each)

    try:
        reply = await client.send(outbound, stream=True)
    except httpx.ReadTimeout:
        cleanup.push_async_callback(charge)
        raise
    if reply.is_success:
        cleanup.push_async_callback(charge)
    cleanup.push_async_callback(reply.aclose)
    headers = {name: reply.headers[name] for name in _REPLY_HEADERS if name in reply.headers}
    if reply.is_success and headers.get("content-type", "").startswith("text/event-stream"):
        return Relayed(await cleanup.enter_async_context(_metered(reply, meter)), reply.status_code, headers, cleanup)
    if reply.status_code == 401:
        # Passed on as it is, this would read as the end of the run's own token.
        raise _needs_a_person("bad-model-key", "The model's API rejects the gateway's ANTHROPIC_API_KEY.")
    body = await reply.aread()
    meter.read(body)
    return Response(body.replace(outbound.headers["x-api-key"].encode(), b"***"), reply.status_code, headers)


@asynccontextmanager
async def _metered(reply: httpx.Response, meter: Meter) -> AsyncIterator[AsyncIterator[bytes]]:
    """Reads a stream apart from the agent. If that leaves early, so do we, unless only the end can tell the cost."""
    chunks: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def read() -> None:
        try:
            async for chunk in reply.aiter_bytes():
                chunks.put_nowait(chunk)
                meter.feed(chunk)
        except httpx.RequestError as error:
            chunks.put_nowait(f"\n\nevent: error\ndata: {_error_json(_unreachable(error))}\n\n".encode())
        finally:
            chunks.put_nowait(None)

    async def passed_on() -> AsyncIterator[bytes]:
        while (chunk := await chunks.get()) is not None:
            yield chunk

    reading = asyncio.create_task(read())
    try:
        yield passed_on()
    finally:
        if meter.can_estimate:
            reading.cancel()
        await asyncio.wait([reading])


def _unreachable(error: httpx.RequestError) -> Refusal:
    return Refusal(502, "model-unreachable", f"The model's API did not answer ({type(error).__name__}).")


def _needs_a_person(reason: str, problem: str) -> Refusal:
    log.error("model relay has no working key", reason=reason)
    return Refusal(403, reason, f"{problem} Set a valid key and restart the gateway.")


def _error_json(refusal: Refusal) -> str:
    kind = _ERROR_TYPES.get(refusal.reply.status, "api_error")
    return json.dumps({"type": "error", "error": {"type": kind, "message": f"tatara: {refusal}"}})


def _refused(refusal: Refusal) -> Response:
    status = refusal.reply.status
    retry = status == 429 or status >= 500
    headers = {"x-should-retry": json.dumps(retry)} | ({"retry-after": "1"} if status == 429 else {})
    return Response(_error_json(refusal), status, headers, media_type="application/json")
