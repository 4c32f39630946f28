"""Everything that can go wrong at a forge, sorted by what to do about it."""


class ForgeError(Exception):
    pass


class Unavailable(ForgeError):
    """Down, slow or rate-limiting: try again."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Denied(ForgeError):
    """Needs a person: the token is revoked, or the repository is archived or out of reach."""


class Gone(ForgeError):
    """A fact: the repository is there, and this item is deleted, moved away or never was."""


class Invalid(ForgeError):
    """A fact: the forge understood the request and will not take it as it stands."""


class BadSignature(ForgeError):
    """A webhook that the forge did not send."""


class BadPayload(ForgeError):
    """A signed webhook that cannot be read."""
