"""The Project workflow: it hands out slots, keeps the books, and tells Tasks when the configuration changes."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from rules.admission import Admissions, Audit, Backlog, Demand, Expense, ProjectMemory, Want, is_held_back, shortlist
from rules.runs import total
from rules.shell import Failure, Job
from rules.task.events import Admitted, Event, Overspent
from workflows.lanes import SIGNALS_AT_ONCE, Lanes, has_long_history, locally
from workflows.receipts import Receipts

AUDIT_EVERY = timedelta(seconds=30)
BOOKS_KEPT = timedelta(days=92)
ANNOUNCE = Job(
    activity="Announce", argument={}, lane="announce", key="", summary="Tell every Task of the configuration"
)


@workflow.defn(name="Project")
class ProjectWorkflow:
    @workflow.init
    def __init__(self, memory: ProjectMemory) -> None:
        self.project, self.fingerprint = memory.project, memory.fingerprint
        self.demands = {demand.key: demand for demand in memory.demands}
        self.granted, self.held_back = dict(memory.granted), dict(memory.held_back)
        self.books = {expense.key: expense for expense in memory.expenses}
        self.lanes = Lanes(memory.project, [ANNOUNCE] if memory.has_news else [], self._finished)
        self.receipts = Receipts(memory.receipts)
        self.changed, self.audited = True, False

    @workflow.run
    async def run(self, memory: ProjectMemory) -> None:
        auditor = asyncio.create_task(self._audit_regularly())
        while not self._should_renew():
            if self.changed:
                self.changed = False
                await self._admit()
            self.lanes.start()
            await workflow.wait_condition(lambda: self.changed or bool(self.lanes.startable) or self._should_renew())
        auditor.cancel()
        workflow.continue_as_new(self._memory())

    @workflow.signal
    def demand(self, demand: Demand, message_id: str) -> None:
        if not self.receipts.is_new(message_id):
            return
        self.demands[demand.key], self.changed = demand, True
        if not demand.open and not demand.want:
            self._forget(demand.key)

    @workflow.signal
    def spent(self, expense: Expense) -> None:
        if known := self.books.get(expense.key):
            expense = known.model_copy(update={"spend": total(known.spend, expense.spend)})
        self.books[expense.key] = expense

    @workflow.signal
    def configured(self, fingerprint: str, reloaded: bool) -> None:
        """Each worker reports its own reload: a Task that heard of an earlier one may have run on a slower worker."""
        if reloaded or fingerprint != self.fingerprint:
            self.lanes.add(ANNOUNCE)
        self.fingerprint, self.changed = fingerprint, True

    @workflow.query
    def expenses(self) -> list[Expense]:
        return list(self.books.values())

    @workflow.query
    def queue(self) -> dict[str, int]:
        return {"running": len(list(self._wants(holding=True))), "waiting": len(list(self._wants(holding=False)))}

    def _should_renew(self) -> bool:
        """A new run waits afresh for its first audit, so renewing before one could put audits off for ever."""
        convenient = self.audited and self.lanes.idle and has_long_history()
        return convenient or workflow.info().is_continue_as_new_suggested()

    def _wants(self, holding: bool) -> Iterator[Want]:
        for key, demand in self.demands.items():
            if (want := demand.want) and (want.running or self.granted.get(key) == want.ticket) == holding:
                yield want

    def _forget(self, key: str) -> None:
        for table in (self.demands, self.granted, self.held_back):
            table.pop(key, None)
        self.changed = True

    async def _admit(self) -> None:
        holding, waiting = list(self._wants(holding=True)), list(self._wants(holding=False))
        if not waiting:
            return
        day = f"{workflow.now():%F}"
        today = [expense for expense in self.books.values() if expense.day == day]
        backlog = Backlog(
            holding=holding,
            waiting=shortlist(waiting),
            open_tasks=sum(d.open for d in self.demands.values()) + sum(not want.in_flight for want in holding),
            spent=sum(expense.spend.usd for expense in today),
            spent_on_strangers=sum(expense.spend.usd for expense in today if expense.for_strangers),
        )
        admissions: Admissions = await locally("admit", self.project, backlog, "Hand out free slots", Admissions)
        letters = []
        for want in admissions.granted:
            self.granted[want.key], self.changed = want.ticket, True
            letters.append(self._tell(want, Admitted(ticket=want.ticket, run=want.run)))
        # On an ordinary day, the rest of a long queue has nothing to hear.
        for want in waiting if admissions.overspent != "nobody" or self.held_back else ():
            held_back = is_held_back(want, admissions.overspent)
            if held_back != (self.held_back.get(want.key) == want.ticket) and len(letters) < SIGNALS_AT_ONCE:
                self.held_back[want.key], self.changed = want.ticket if held_back else 0, True
                letters.append(self._tell(want, Overspent(held_back=held_back)))
        await asyncio.gather(*letters)

    async def _tell(self, want: Want, event: Event) -> None:
        with suppress(FailureError):
            await workflow.get_external_workflow_handle(want.run.task).signal(event.message, event)
            return
        self._forget(want.key)

    async def _audit_regularly(self) -> None:
        """A terminated Task cannot give its slot back. This is also what notices that a new day has begun."""
        while True:
            await workflow.wait_condition(lambda: bool(self.demands))
            await workflow.sleep(AUDIT_EVERY, summary="Until slot holders are checked")
            holders = {want.key for want in self._wants(holding=True)}
            if suspects := [demand for key, demand in self.demands.items() if demand.open or key in holders]:
                argument = Audit(demands=suspects).model_dump(mode="json")
                self.lanes.add(Job(activity="Audit", argument=argument, lane="audit", key="", summary="Check slots"))
            self.changed = self.audited = True

    def _finished(self, job: Job, result: Any, failure: Failure | None) -> None:
        for key in result or ():
            self._forget(key)

    def _memory(self) -> ProjectMemory:
        oldest = f"{workflow.now() - BOOKS_KEPT:%F}"
        return ProjectMemory(
            project=self.project,
            demands=list(self.demands.values()),
            granted=self.granted,
            held_back=self.held_back,
            expenses=[expense for expense in self.books.values() if expense.day >= oldest],
            receipts=list(self.receipts.kept),
            fingerprint=self.fingerprint,
            has_news=ANNOUNCE in self.lanes.pending,
        )
