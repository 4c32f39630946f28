"""A Project's queue: which waiting runs may start now."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from crds.project import ProjectSpec
from crds.task import Spend
from rules.facts import Fact
from rules.runs import RunId
from rules.task.kinds import Priority

Overspent = Literal["nobody", "strangers", "everyone"]
SHORTLIST = 50


def _task_key(task: str, incarnation: int) -> str:
    return f"{task} {incarnation}"


class Want(Fact):
    ticket: int
    run: RunId
    since: datetime
    priority: Priority
    in_flight: bool
    """Its Task has left `new`."""
    for_strangers: bool
    running: bool

    @property
    def key(self) -> str:
        return _task_key(self.run.task, self.run.incarnation)


class Demand(Fact):
    """All that one Task asks of its Project. Each replaces the one before."""

    task: str
    incarnation: int
    open: bool
    """It counts against `maxOpenTasks`."""
    want: Want | None

    @property
    def key(self) -> str:
        return _task_key(self.task, self.incarnation)


class Expense(Fact):
    day: str
    repository: str
    kind: str
    model: str
    for_strangers: bool
    spend: Spend

    @property
    def key(self) -> str:
        return f"{self.day} {self.repository} {self.kind} {self.model} {self.for_strangers}"


class ProjectMemory(Fact):
    """A Project workflow's input."""

    project: str
    demands: list[Demand] = []
    granted: dict[str, int] = {}
    held_back: dict[str, int] = {}
    expenses: list[Expense] = []
    receipts: list[str] = []
    fingerprint: str = ""
    has_news: bool = True
    """Its Tasks have yet to hear of the configuration, or that this workflow has begun afresh."""


class Audit(Fact):
    demands: list[Demand]


class Backlog(Fact):
    holding: list[Want]
    waiting: list[Want]
    open_tasks: int
    spent: float
    spent_on_strangers: float


class Admissions(Fact):
    granted: list[Want]
    overspent: Overspent


def _rank(want: Want) -> tuple[Priority, bool, datetime]:
    return want.priority, not want.in_flight, want.since


def shortlist(waiting: Iterable[Want]) -> list[Want]:
    """The front of the queue for each sort of run, so that a decision costs the same however long the queue is."""
    taken: Counter[tuple[Priority, bool, bool]] = Counter()
    front = []
    for want in sorted(waiting, key=_rank):
        sort = (want.priority, want.in_flight, want.for_strangers)
        taken[sort] += 1
        if taken[sort] <= SHORTLIST:
            front.append(want)
    return front


def is_held_back(want: Want, overspent: Overspent) -> bool:
    return overspent == "everyone" or (overspent == "strangers" and want.for_strangers)


def _overspent(backlog: Backlog, spec: ProjectSpec) -> Overspent:
    if backlog.spent >= spec.budget.per_day_usd:
        return "everyone"
    return "strangers" if backlog.spent_on_strangers >= spec.budget.per_day_usd / 2 else "nobody"


def _has_room(want: Want, holding: list[Want], spec: ProjectSpec) -> bool:
    slots, reserve = spec.max_concurrent_agents, spec.queue.alert_capacity
    if slots == 0:
        return False
    if want.priority is Priority.INCIDENT:
        return len(holding) < slots + reserve
    incidents = sum(held.priority is Priority.INCIDENT for held in holding)
    return len(holding) - min(incidents, reserve) < slots


def admit(backlog: Backlog, spec: ProjectSpec) -> Admissions:
    overspent = _overspent(backlog, spec)
    holding, open_tasks, granted = list(backlog.holding), backlog.open_tasks, []
    for want in sorted(backlog.waiting, key=_rank):
        may_open = want.in_flight or want.priority is Priority.INCIDENT or open_tasks < spec.max_open_tasks
        if may_open and _has_room(want, holding, spec) and not is_held_back(want, overspent):
            granted.append(want)
            holding.append(want)
            open_tasks += not want.in_flight
    return Admissions(granted=granted, overspent=overspent)
