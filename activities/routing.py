"""Finding or starting the Task for an item, on a webhook's word or the sweep's."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from activities.reading import read_item
from activities.scope import Scope
from forges.errors import ForgeError, Gone, Unavailable
from rules import names, routing
from rules.facts import Hint, Ref
from rules.sweep import Route, Sweep, Swept, Watch, advance
from rules.task.events import hint_message
from rules.task.minting import Seed

log = structlog.get_logger()


class StillEnding(Exception):
    """The item's Task is over but has writes left to make. What comes next depends on them."""


async def _forward(scope: Scope, hint: Hint, owners: dict[str, str]) -> bool:
    assert hint.ref
    for name in routing.possible_owners(hint.ref, owners.get(routing.claim_key(hint.ref))):
        standing = await scope.workflows.standing(name)
        if standing and standing.closed_at is None:
            if standing.alive and await scope.workflows.signal(name, hint_message(hint), hint):
                return True
            raise StillEnding(name)
    return False


async def _mint(scope: Scope, hint: Hint, before: routing.Before | None) -> Seed | None:
    assert hint.ref
    began = datetime.now(UTC)
    try:
        item, thread = await asyncio.gather(read_item(scope, hint.ref), scope.forge(hint.repo).comments(hint.ref))
    except Gone:
        return None
    standings = [await scope.workflows.standing(name) for name in names.tasks_named_for(hint.ref)]
    endings = [routing.ending_on(thread, scope.policy), *(standing.ending for standing in standings if standing)]
    # Of two records of one end, Temporal's comes later here, and wins: the status comment may be a write behind.
    earlier = max(reversed([ending for ending in endings if ending]), key=lambda ending: ending.at, default=None)
    seed = routing.seed_for(routing.Arrival(hint, item, thread, before, earlier, scope.policy, began))
    if seed:
        await scope.workflows.mint(scope.project, seed, endings)
    return seed


async def route(scope: Scope, job: Route) -> None:
    hint = job.hint
    assert hint.ref
    if _is_enrolled(scope, hint.repo) and not await _forward(scope, hint, owners={}):
        await _mint(scope, hint, job.before)


def _is_enrolled(scope: Scope, repo: str) -> bool:
    return scope.project in scope.services.catalog.tenants and repo in scope.policy.repositories


async def sweep(scope: Scope, job: Sweep) -> Swept:
    if not _is_enrolled(scope, job.repo):
        return Swept(watch=job.watch, next_in=None)
    policy, forge, watch = scope.policy, scope.forge(job.repo), job.watch
    url = policy.repository(job.repo).url
    if watch is None or watch.url != url:
        identity = await forge.identity()
        if watch is None or watch.identity != identity:
            census = await forge.census()
            await scope.announce(to_tasks=True)  # An earlier workflow may have been terminated, with their claims.
            watch = Watch(url=url, identity=identity, census=census, cursor=census.now)
            return Swept(watch=watch, next_in=policy.sweep_seconds)
        # It was renamed or transferred, so what happened there since the last pass is still news.
        watch = watch.model_copy(update={"url": url})

    watch, changed = advance(watch, await forge.changes(watch.since))
    unowned = dict.fromkeys(watch.backlog)
    for ref in changed:
        with suppress(StillEnding):
            if await _forward(scope, _swept(ref), job.owners):
                continue
        unowned[ref] = None
    return await _start_tasks(scope, list(unowned), watch, job.owners)


async def _start_tasks(scope: Scope, unowned: list[Ref], watch: Watch, owners: dict[str, str]) -> Swept:
    """Whatever cannot be dealt with in this pass stays in the backlog, and holds up nothing else."""
    room, next_in, done = scope.policy.spec.max_new_tasks_per_sweep, scope.policy.sweep_seconds, set()
    for ref in unowned:
        if room == 0:
            break
        try:
            if not await _forward(scope, _swept(ref), owners):
                seed = await _mint(scope, _swept(ref), routing.before_enrolment(ref, watch.census))
                room -= seed is not None and not seed.parked
            done.add(ref)
        except StillEnding:
            pass
        except ForgeError as error:
            log.warning("left for the next sweep", item=str(ref), error=str(error))
            if isinstance(error, Unavailable) and error.retry_after:
                next_in = max(next_in, error.retry_after)
                break
    backlog = [ref for ref in unowned if ref not in done]
    return Swept(watch=watch.model_copy(update={"backlog": backlog}), next_in=next_in)


def _swept(ref: Ref) -> Hint:
    return Hint(repo=ref.repo, ref=ref, swept=True)
