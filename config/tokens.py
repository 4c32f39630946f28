"""Run tokens. One proves which run is calling; only its Task knows whether that run is still alive."""

import hmac

import jwt

from rules.replies import Refusal
from rules.runs import RunId


class RunTokens:
    def __init__(self, admin_secret: str) -> None:
        self._key = hmac.digest(admin_secret.encode(), b"run tokens", "sha256")

    def sign(self, run: RunId) -> str:
        return jwt.encode(run.model_dump(mode="json"), self._key, "HS256")

    def verify(self, token: str) -> RunId:
        try:
            return RunId.model_validate(jwt.decode(token, self._key, ["HS256"]))
        except jwt.InvalidTokenError:
            raise Refusal(401, "bad-token", "Send the value of TATARA_TOKEN as a bearer token.") from None
