"""Keeping up with the forge: taking in what was read, and following what people did there."""

from collections.abc import Callable
from datetime import datetime

from crds.vocabulary import AgentKind, Origin, ParkReason, State, StateReason
from rules.facts import Hint, Issue, MergeRequest
from rules.gates.adoption import is_engine
from rules.render import notices
from rules.task import effects, running
from rules.task.parks import release
from rules.task.sightings import Sighting, Snapshot
from rules.task.state import Need, OwnedIssue, OwnedMr, TaskState
from rules.task.step import Step
from rules.task.threads import Attention
from rules.task.transitions import BEFORE_DEPLOYED

KEPT_HEADS = 20


def hear(step: Step, hint: Hint) -> None:
    task = step.task
    if task.state.terminal:
        if hint.ref:
            step.emit(effects.Reroute(hint=Hint(**dict(hint))))
        return
    mr = task.mr(hint.ref) if hint.ref else None
    if mr and hint.what == "pushed" and hint.sha:
        if hint.sha in mr.our_heads and task.state is State.UNDER_IMPLEMENTATION:
            return
        if mr.tenure == "adopted" and hint.sender:
            _learn_pusher(step, mr, hint.sha, hint.sender)
    of_checks = hint.what == "checks"
    if task.park_reason is ParkReason.MERGE_BLOCKED and (mr or of_checks):
        release(step, f"a change to {mr.live.ref}" if mr else "a check")
    step.read(Need.HEADS if of_checks else Need.EVERYTHING)


def _learn_pusher(step: Step, mr: OwnedMr, sha: str, pusher: str) -> None:
    """Only the forge's word on who pushed is believed. A commit's author is whatever its pusher typed."""
    if is_engine(pusher, step.policy):
        remember_head(mr, sha)
        mr.foreign_heads = [head for head in mr.foreign_heads if head != sha]
    else:
        _stand_down(step, mr, sha)


def remember_head(mr: OwnedMr, sha: str) -> None:
    mr.our_heads = [*(head for head in mr.our_heads if head != sha), sha][-KEPT_HEADS:]


def take_in(step: Step, snapshot: Snapshot, shown_to: AgentKind | None = None) -> None:
    task = step.task
    # A reviewer cannot act on a comment, unless no writer is ever going to come.
    acts = shown_to is not AgentKind.REVIEW or not task.holds_branch
    for seen in snapshot.sightings:
        item = task.owned(seen.ref)
        if item is None:
            continue
        if seen.remarks is not None:
            item.thread = item.thread.refreshed(seen.remarks, snapshot.taken_at)
        if shown_to:
            item.thread = item.thread.marked(Attention.READ if acts else Attention.NOTICED, only=seen.shown)
        state = seen.item.state if seen.item else "closed"
        if state == "closed" and not all(snapshot.of(mr.live.ref) for mr in task.open_mrs):
            # A merge can close an issue, and must not be taken for a person calling the work off.
            step.read()
        # No merge is ever undone, so news of one cannot be stale.
        elif snapshot.taken_at >= item.as_of or (state == "merged" and item.live.state != "merged"):
            item.as_of = max(item.as_of, snapshot.taken_at)
            _update(step, item, seen)
        if shown_to is AgentKind.REVIEW and isinstance(item, OwnedMr) and isinstance(seen.item, MergeRequest):
            item.shown_base = item.shown_base or seen.item.base_branch


def _update(step: Step, item: OwnedIssue | OwnedMr, seen: Sighting) -> None:
    if item.live.state == "merged" and (seen.item is None or seen.item.state != "merged"):
        return
    if seen.item is None:
        set_state(item, "closed", item.as_of)
    elif isinstance(item, OwnedIssue) and isinstance(seen.item, Issue):
        item.live = seen.item
    elif isinstance(item, OwnedMr) and isinstance(seen.item, MergeRequest):
        head, commit = item.live.head_sha, item.commit
        item.live = seen.item
        if item.commit != commit:
            start_afresh(step, item)
        if seen.ci and seen.ci.sha == item.commit:
            item.ci = seen.ci
        if item.live.head_sha != head and item.live.state == "open":
            _head_moved(step, item)


def set_state(item: OwnedIssue | OwnedMr, state: str, at: datetime) -> None:
    item.live, item.as_of = item.live.model_copy(update={"state": state}), at


def start_afresh(step: Step, mr: OwnedMr) -> None:
    """Nothing that was known of one commit holds for the next."""
    mr.commit_seen_at, mr.ci, mr.refusal, mr.retry_at = step.now, None, None, None
    mr.reruns, mr.merge_tries, mr.enqueued = 0, 0, False


def _head_moved(step: Step, mr: OwnedMr) -> None:
    if step.task.state.terminal:
        return
    yield_if_foreign(step, mr, mr.live.head_sha)
    if mr.tenure == "adopted" and step.task.park_reason is ParkReason.IMPLEMENT_DECLINED:
        release(step, "a new commit")
        step.move(State.AWAITING_REVIEW, StateReason.BRANCH_MOVED)


def yield_if_foreign(step: Step, mr: OwnedMr, head: str) -> bool:
    """A branch that began as someone else's is given back as soon as a commit on it is not known to be ours."""
    if foreign := mr.tenure in ("taken-over", "adopted") and head not in mr.our_heads:
        _stand_down(step, mr, head)
    return foreign


def _stand_down(step: Step, mr: OwnedMr, sha: str) -> None:
    if mr.ours:
        running.stop(step, "replaced")
        step.tell(notices.stand_down(mr), "stand-down", mr.live.ref)
    if sha not in mr.foreign_heads and len(mr.foreign_heads) < KEPT_HEADS:
        mr.foreign_heads.append(sha)


def follow_people(step: Step) -> None:
    task = step.task
    # A merge on its way can outrun a person's close, or close an issue by a keyword, so its answer is awaited.
    if task.state not in BEFORE_DEPLOYED or (task.merging and not _all_merged(task)):
        return
    for applies, state, reason in _ENDINGS:
        if applies(task):
            step.move(state, reason)
            if reason is StateReason.PARTIALLY_MERGED:
                for issue in task.live_issues:
                    step.tell(notices.partially_merged(task), ref=issue.live.ref)
            return
    # Closing an issue withdraws its approval, unless a merge may be what closed it.
    for issue in task.issues:
        if issue.live.state != "open" and not task.merged_mrs:
            issue.evidence = None
    if task.state is State.UNDER_IMPLEMENTATION and not task.holds_branch:
        if task.park_reason in (ParkReason.AWAITING_HUMAN, ParkReason.IMPLEMENT_DECLINED, ParkReason.ADMISSION_STARVED):
            release(step, "a person's push")
        if task.park is None:
            step.move(State.AWAITING_REVIEW, StateReason.BRANCH_MOVED)


def _all_merged(task: TaskState) -> bool:
    return bool(task.mrs) and task.merged_mrs == task.mrs


def _none_open(task: TaskState) -> bool:
    return bool(task.mrs) and not task.open_mrs


_ENDINGS: tuple[tuple[Callable[[TaskState], bool], State, StateReason], ...] = (
    (lambda t: _all_merged(t) and t.origin is Origin.REVIEW, State.DONE, StateReason.MERGED_EXTERNALLY),
    (lambda t: _all_merged(t) and t.state is State.MERGED, State.DEPLOYED, StateReason.ALL_MERGED),
    (_all_merged, State.MERGED, StateReason.MERGED_EXTERNALLY),
    (lambda t: _none_open(t) and bool(t.merged_mrs), State.DONE, StateReason.PARTIALLY_MERGED),
    (lambda t: t.issues != [] and not (t.live_issues or t.merged_mrs), State.REJECTED, StateReason.ISSUE_CLOSED),
    (_none_open, State.REJECTED, StateReason.CLOSED_EXTERNALLY),
)
