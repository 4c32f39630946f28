"""Books what a run spent on the model: with its Task, with its Project and in the metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import Counter
from temporalio.service import RPCError

from activities.workflows import Workflows
from gateway.relays.prices import listed_name
from rules.admission import Expense
from rules.runs import Charge, RunId
from rules.task import events
from rules.task.state import TaskState

TOKENS = Counter("tatara_model_tokens_total", "Tokens that agents used.", ["project", "kind", "model", "type"])
COST = Counter("tatara_model_cost_usd_total", "What agents' model requests cost.", ["project", "kind", "model"])


async def bill_task(workflows: Workflows, run: RunId, charge: Charge) -> None:
    charged = events.Charged(run=run, charge=charge)
    await _insisting(lambda: workflows.signal(run.task, charged.message, charged))


async def bill_project(workflows: Workflows, run: RunId, charge: Charge, task: TaskState) -> None:
    model = await asyncio.to_thread(listed_name, charge.model)
    expense = Expense(
        day=f"{datetime.now(UTC):%F}",
        repository=task.home or "",
        kind=run.kind,
        model=model,
        for_strangers=task.for_strangers,
        spend=charge.spend,
    )
    await _insisting(lambda: workflows.tell_project(run.project, "spent", expense))
    COST.labels(run.project, run.kind, model).inc(charge.spend.usd)
    for name, amount in charge.spend.model_dump(by_alias=False, exclude={"usd"}).items():
        TOKENS.labels(run.project, run.kind, model, name.removesuffix("_tokens")).inc(amount)


async def _insisting(call: Callable[[], Awaitable[object]]) -> None:
    """Money that was spent is booked however long Temporal is away. Twice is better than never."""
    while True:
        with suppress(RPCError):
            await call()
            return
        await asyncio.sleep(1)
