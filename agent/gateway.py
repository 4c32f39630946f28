"""The run's own calls to the gateway."""

import asyncio
import time

import httpx

from agent.errors import CannotStart, Outage, RunOver
from rules.runs import Brief, Charge

PATIENCE_SECONDS = 120
"""Long enough for a gateway or a worker to restart."""


class Gateway:
    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url.rstrip("/"), token
        self.headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.AsyncClient(
            base_url=self.url,
            headers=self.headers,
            timeout=60,
            trust_env=False,
            verify=not url.startswith("http://"),  # Plain HTTP need not wait for the root certificates to load.
        )

    async def brief(self) -> Brief:
        reply = await self._request("GET", "/run/brief")
        if not reply.is_success:
            raise CannotStart(f"the gateway refused the brief with {reply.status_code}: {reply.text}")
        return Brief.model_validate_json(reply.content)

    async def alive(self) -> bool:
        try:
            await self._request("GET", "/run/alive")
        except RunOver:
            return False
        return True

    async def record(self, lines: bytes) -> None:
        await self._request("POST", "/run/transcript", lines, "application/x-ndjson")

    async def charge(self, charge: Charge) -> None:
        await self._request("POST", "/run/charge", charge.model_dump_json().encode())

    async def _request(
        self, method: str, path: str, body: bytes | None = None, media_type: str = "application/json"
    ) -> httpx.Response:
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.05
        while True:
            try:
                reply = await self._http.request(method, path, content=body, headers={"Content-Type": media_type})
            except httpx.TransportError as error:
                problem = repr(error)
            else:
                if reply.status_code == 401:
                    raise RunOver("the run is over")
                if reply.status_code not in (429, 502, 503, 504):
                    return reply
                problem = f"status {reply.status_code}"
            if time.monotonic() > deadline:
                raise Outage(f"the gateway did not answer {path}: {problem}")
            await asyncio.sleep(pause)
            pause = min(pause * 2, 3)
