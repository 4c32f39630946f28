"""The contract between a Task, a runner and the `tatara-agent` program."""

from typing import Literal

from pydantic import AwareDatetime

from crds.agent import Effort
from crds.task import Spend
from crds.vocabulary import AgentKind
from rules.facts import Fact


class RunId(Fact):
    project: str
    task: str
    incarnation: int
    """Counts the Tasks that have had this name."""
    number: int
    kind: AgentKind


class Exit(Fact):
    """How a run's process ended."""

    cause: Literal["exited", "failed-start", "outage", "lost"]
    """`outage`: the model or forge was unavailable. `lost`: the process vanished with the orchestrator or its node."""
    detail: str = ""
    unpushed: bool = True
    """False only when the workspace is known to hold no work that the forge lacks."""


# An `Exit` leaves `tatara-agent` as one of these codes, with its detail as the last line of standard error.
_EXIT_CODES = {
    0: Exit(cause="exited", unpushed=False),
    70: Exit(cause="exited"),
    71: Exit(cause="failed-start"),
    75: Exit(cause="outage"),
}
MAX_DETAIL = 500


def exit_code(ending: Exit) -> int:
    return next(
        code
        for code, meaning in _EXIT_CODES.items()
        if meaning.cause == ending.cause and (meaning.unpushed or not ending.unpushed)
    )


def read_exit(code: int, log: str) -> Exit:
    """What the exit code of `tatara-agent` (128 + n for signal n) and the end of its log say."""
    if code > 128:
        return Exit(cause="exited", detail=f"killed by signal {code - 128}")
    detail = log.strip().rpartition("\n")[2][:MAX_DETAIL]
    # Any other code is not the program's own: it could not be run, or it broke.
    return _EXIT_CODES.get(code, Exit(cause="failed-start")).model_copy(update={"detail": detail})


class Checkout(Fact):
    name: str
    url: str
    default_branch: str
    branch: str | None = None
    """A writer's branch: continued from the remote if it is there, else cut from the default branch."""
    ref: str | None = None
    sha: str | None = None
    """What a reviewer gets: `ref` is fetched, and this commit checked out."""
    setup: str | None = None
    setup_timeout_seconds: float = 600


class McpEndpoint(Fact):
    url: str
    token: str | None = None


class Brief(Fact):
    """All that `tatara-agent` needs. It asks the gateway for this first, with `GET /run/brief`."""

    run: RunId
    branch: str
    prompt: str
    checkouts: list[Checkout]
    relays: dict[str, str] = {}
    """The forge's clone URL of each repository that the run may read, and the relay's URL for it."""
    git_name: str
    git_email: str
    runtime: Literal["claude", "command"]
    command: list[str] = []
    model: str | None = None
    effort: Effort | None = None
    mcp_servers: dict[str, McpEndpoint] = {}
    env: dict[str, str] = {}
    handoff_at: AwareDatetime
    """When to ask the agent for a handoff note. The run is stopped shortly after."""


class Charge(Fact):
    """The cost of one model request, or of a run that reported its own."""

    model: str
    spend: Spend


def total(*spends: Spend) -> Spend:
    return Spend(**{field: sum(getattr(spend, field) for spend in spends) for field in Spend.model_fields})
