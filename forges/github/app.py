"""A GitHub App's installation token, which renews itself."""

import asyncio
import time
from datetime import datetime

import jwt

from forges.errors import Denied
from forges.http import Http, Json, NotFound, Pool, Token, decoded, forge_time

RENEW_SECONDS = 600
"""How long before its end a token is replaced, so that git can finish with one that it was just given."""


class _Signature(Token):
    """The App speaking as itself."""

    def __init__(self, app_id: str, private_key: str) -> None:
        self._app_id = app_id.strip()
        # Keys pasted into an environment variable often have their line ends escaped.
        self._key = private_key.strip().replace("\\n", "\n")

    async def value(self) -> str:
        now = int(time.time())
        # GitHub takes ten minutes at most, and none of them in its future. The margins allow for a drifting clock.
        claims = {"iss": self._app_id, "iat": now - 60, "exp": now + 480}
        try:
            return await asyncio.to_thread(jwt.encode, claims, self._key, "RS256")
        except (jwt.PyJWTError, ValueError, TypeError) as error:
            raise Denied("`privateKey` is not the PEM file that GitHub made for the App") from error


class Installation(Token):
    def __init__(self, pool: Pool, root: str, path: str, app_id: str, private_key: str) -> None:
        self._app = Http(pool, root, _Signature(app_id, private_key))
        self._path = path
        self._renewing = asyncio.Lock()
        self._value = ""
        self._renew_at = 0.0

    async def details(self) -> Json:
        try:
            return decoded(await self._app.send("GET", f"/repos/{self._path}/installation"))
        except NotFound as error:
            raise Denied(f"the GitHub App is not installed on {self._path}") from error

    async def value(self) -> str:
        async with self._renewing:
            # The wall clock, because the monotonic one stops while a laptop sleeps.
            if time.time() >= self._renew_at:
                reply = await self._app.send("POST", f"/app/installations/{(await self.details())['id']}/access_tokens")
                grant = decoded(reply)
                life = datetime.fromisoformat(grant["expires_at"]) - forge_time(reply)
                self._value, self._renew_at = grant["token"], time.time() + life.total_seconds() - RENEW_SECONDS
            return self._value

    def discard(self) -> bool:
        self._renew_at = 0
        return True
