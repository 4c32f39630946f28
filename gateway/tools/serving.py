"""One tool call. Reads are answered here; whatever changes something, the Task decides."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from itertools import permutations
from typing import Any

from activities.reading import read
from gateway.errors import refusing
from gateway.sessions import Session
from gateway.tools import reads
from rules.facts import Ref
from rules.render.bundle import is_unseen
from rules.replies import Refusal
from rules.shell import Json
from rules.task import events
from rules.task.sightings import Reading, snapshot
from rules.task.tending import fold_obstacle
from rules.tools import arguments as a
from rules.tools import outcomes as o
from rules.tools.table import parse

_READS: dict[str, Callable[[Session, Any], Awaitable[Json]]] = {
    "task_get": reads.task_get,
    "project_get": reads.project_get,
    "repo_list": reads.repo_list,
    "task_context": reads.task_context,
    "task_list": reads.task_list,
    "scm_read": reads.scm_read,
}


async def serve(session: Session, tool: str, given: Json) -> Json:
    arguments = parse(tool, session.run.kind, _masked(session, given))
    with refusing():
        for repo in _repositories_in(arguments.model_dump()):
            await session.check_readable(repo)
        if tool in _READS:
            return await _READS[tool](session, arguments)
        call = events.Call(run=session.run, tool=tool, arguments=arguments.model_dump(mode="json"))
        if isinstance(arguments, o.RefineOutcome):
            await _check_refinement(session, arguments)
        if isinstance(arguments, o.CodeOutcome | o.Verdict | a.TakeoverRequest):
            return await _send_with_facts(session, call, arguments)
        return (await session.send(call, "outcome" if tool == "submit_outcome" else None)).body


def _masked(session: Session, value: Any) -> Any:
    match value:
        case str():
            return session.mask(value, session.token)
        case list():
            return [_masked(session, each) for each in value]
        case dict():
            return {key: _masked(session, each) for key, each in value.items()}
    return value


def _repositories_in(arguments: Json) -> set[str]:
    parts = [part for value in arguments.values() for part in (value if isinstance(value, list) else [value])]
    return {part["repo"] for part in [arguments, *parts] if isinstance(part, dict) and "repo" in part}


async def _send_with_facts(session: Session, call: events.Call, arguments: a.Arguments) -> Json:
    """Gates judge the forge as it is at this moment."""
    facts: Json = {}
    quotes, name, minds_ci = [], "outcome", False
    match arguments:
        case o.ImplementOutcome(action="approved", approval_citations=citations):
            quotes = [(citation.id, citation.quote) for citation in citations]
        case o.CodeOutcome(action=action):
            minds_ci = action == "submitted"
        case o.Verdict(verdict=verdict):
            name, minds_ci = "verdict", verdict == "approve"
        case a.TakeoverRequest(repo=repo, comment_external_id=comment_id):
            quotes, name = [(comment_id, "")], call.message
            facts["default_branch"] = (await session.forge(repo).info()).default_branch
    began = datetime.now(UTC)
    readings = await read(session, session.task.looks(ci=minds_ci))
    facts["snapshot"] = snapshot(readings, session.policy, began, quotes=quotes)
    try:
        return (await session.send(call.model_copy(update=facts), name)).body
    except Refusal as refusal:
        if refusal.reply.body["reason"] == "unseen-comments":
            refusal.reply.body["comments"] = _show_unseen(session, readings, began)
        raise


def _show_unseen(session: Session, readings: list[Reading], began: datetime) -> list[Json]:
    unseen: dict[Ref, list[Json]] = {}
    for reading in readings:
        item = session.task.owned(reading.ref)
        comments = [comment for comment in reading.comments or [] if item and is_unseen(comment, item)]
        listed = [reads.comment_json(comment, reading.ref, session) for comment in comments]
        unseen[reading.ref] = [entry for entry in listed if entry["maintainer"]][-100:]
    shown = {ref: [entry["external_id"] for entry in entries] for ref, entries in unseen.items()}
    session.showing.append(reads.shown_event(session, readings, began, shown))
    return [entry for entries in unseen.values() for entry in entries]


async def _check_refinement(session: Session, outcome: o.RefineOutcome) -> None:
    """The other Tasks check again when their turn comes. This is so that the agent hears of a refusal."""
    home = None
    for index, fold in enumerate(outcome.folds):
        other = await session.workflows.context(fold.task) if ":" not in fold.task else None
        if other is None or other.task.project != session.project:
            raise Refusal(404, "unknown-task", f"{fold.task} is not an open Task of this Project.")
        home = home if index else other.task.home
        hidden = [issue for issue in other.task.issues if not await session.may_read(home, issue.live.ref.repo)]
        if obstacle := "is private, and the first Task is not" if hidden else fold_obstacle(other.task):
            raise Refusal(409, "cannot-fold", f"{fold.task} {obstacle}. Leave it out.")
    for here, there in permutations({link.repo for link in outcome.links}, 2):
        if not await session.may_read(here, there):
            raise Refusal(409, "cannot-link", f"{there} is private, and {here} is not. Leave one of them out.")
    for close in outcome.closes:
        if await session.workflows.is_approved(session.project, close.ref):
            raise Refusal(409, "cannot-close", f"{close.ref} is approved. Leave it out.")
