"""How a writing agent's run ends."""

from crds.vocabulary import Origin, ParkReason, State, StateReason
from rules.gates import ship
from rules.render import notices
from rules.replies import Refusal
from rules.task import effects, running
from rules.task.approving import raise_significance
from rules.task.parks import park
from rules.task.step import Step
from rules.text import digest
from rules.tools.outcomes import CodeOutcome


def conclude(step: Step, outcome: CodeOutcome) -> None:
    {"submitted": _submit, "discuss": _discuss, "declined": _decline, "rejected": _reject}[outcome.action](
        step, outcome
    )
    step.answer(accepted=True)


def _submit(step: Step, outcome: CodeOutcome) -> None:
    task = step.task
    raise_significance(step, outcome.change_significance)
    ship.require_approval(task, step.policy)
    for mr in task.open_mrs:
        ship.require_mandate(task, mr.live.ref.repo, step.policy)
    ship.require_ready(task, outcome.merge_order)
    running.finish(step)

    if any(mr.live.state == "closed" for mr in task.mrs):
        for mr in task.open_mrs:
            mr.review = None  # It was approved as part of a larger change.
    place = {repo: index for index, repo in enumerate(outcome.merge_order)}
    task.mrs = [*task.merged_mrs, *sorted(task.open_mrs, key=lambda mr: place.get(mr.live.ref.repo, 0))]
    task.counters.head_moves = 0
    only = task.mrs[0]
    if len(task.mrs) == 1 and only.tenure == "opened" and outcome.title and outcome.body:
        body = notices.description(outcome.body, task)
        if only.description_hash != (description := digest(outcome.title, body)):
            only.description_hash = description
            step.emit(effects.DescribeMr(ref=only.live.ref, title=outcome.title, body=body))
    step.move(State.AWAITING_REVIEW, StateReason.SUBMITTED)


def _unsaid(step: Step, reason: str) -> str:
    """The reason, unless the run has spoken for itself."""
    run = step.task.run
    assert run
    step.note("note", reason, run.id.kind)
    return "" if run.commented else reason


def _discuss(step: Step, outcome: CodeOutcome) -> None:
    task = step.task
    if task.venue is None:
        raise Refusal(409, "nobody-to-ask", "This Task has no thread yet. Open the merge request, or use declined.")
    running.finish(step)
    if question := _unsaid(step, outcome.reason):
        step.emit(effects.Post(ref=task.venue, body=step.stamp(question)))
    park(step, ParkReason.AWAITING_HUMAN)


def _decline(step: Step, outcome: CodeOutcome) -> None:
    task = step.task
    running.finish(step)
    reason = _unsaid(step, outcome.decline_reason)
    if task.origin in (Origin.DOCUMENTATION, Origin.UPGRADE) and not task.mrs:
        step.move(State.DONE, StateReason.NOTHING_TO_DO)
        return
    for mr in task.open_mrs:
        if mr.tenure == "adopted":
            step.tell(reason or notices.UPGRADE_REFUSED, "refusal", mr.live.ref, head=mr.live.head_sha)
            reason = ""
    park(step, ParkReason.IMPLEMENT_DECLINED, preface=reason)


def _reject(step: Step, outcome: CodeOutcome) -> None:
    task = step.task
    if task.merged_mrs or not task.live_issues:
        raise Refusal(409, "cannot-reject", "Only an open issue with nothing merged can be rejected. Use declined.")
    running.finish(step)
    reason = _unsaid(step, outcome.reason)
    for issue in task.live_issues:
        step.emit(effects.CloseIssue(ref=issue.live.ref, comment=step.stamp(reason) if reason else None))
    step.move(State.REJECTED, StateReason.DECLINED)
