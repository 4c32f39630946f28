"""Answers to an agent's call."""

from typing import Any

from rules.facts import Fact


class Reply(Fact):
    status: int = 200
    body: dict[str, Any] = {}


class Refusal(Exception):
    """A call that is turned down. `reason` names the fault; `guidance` says what to do next."""

    def __init__(self, status: int, reason: str, guidance: str, **more: Any) -> None:
        super().__init__(f"{reason}: {guidance}")
        self.reply = Reply(status=status, body={"reason": reason, "guidance": guidance, **more})


def run_is_over() -> Refusal:
    return Refusal(401, "run-over", "This run has ended or was replaced. Stop now.")


def not_now(cause: str) -> Refusal:
    return Refusal(503, "try-again", f"{cause}. Make the same call again; it takes effect only once.")
