"""Reading the forge: what to look at, what was read, and the little of it that enters workflow history."""

import html
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from rules.facts import Check, Comment, Fact, Issue, Item, MergeRequest, Ref
from rules.gates.ci import Ci
from rules.markers import marked
from rules.policy import Policy
from rules.task.threads import Remark, remarks_in
from rules.text import digest, one_line, unix_lines, visible

AnyItem = TypeVar("AnyItem", bound=Item)


class Look(Fact):
    ref: Ref
    guest: str | None = None
    thread: bool = True
    ci: bool = False


class Reading(Fact):
    """An item in full. Its comments have passed intake."""

    ref: Ref
    item: MergeRequest | Issue | None
    """None if it is gone."""
    comments: list[Comment] | None = None
    checks: list[Check] = []
    ci: Ci | None = None


class Cited(Fact):
    comment: Comment
    phrase: str | None
    """The form of the quote that is really in the comment."""


class Sighting(Fact):
    """An item without its text."""

    ref: Ref
    item: MergeRequest | Issue | None
    text_hash: str = ""
    ci: Ci | None = None
    remarks: list[Remark] | None = None
    shown: list[str] = []
    """The remarks that are being given to a run."""
    cited: list[Cited] = []
    plans: dict[str, str] = {}
    """For each of the bot's plan comments, a hash of its text as it stands now."""


class Snapshot(Fact):
    taken_at: datetime
    """From before the first request: everything in it is at least this new."""
    sightings: list[Sighting] = []

    def of(self, ref: Ref) -> Sighting | None:
        return next((sighting for sighting in self.sightings if sighting.ref == ref), None)

    def has_thread(self, ref: Ref) -> bool:
        sighting = self.of(ref)
        return sighting is not None and (sighting.remarks is not None or sighting.item is None)


def without_text(item: AnyItem) -> AnyItem:
    return item.model_copy(update={"title": one_line(item.title, 120), "body": "", "labels": ()})


def text_hash(item: Item) -> str:
    return digest(item.title, unix_lines(item.body).strip())


def comment_hash(comment: Comment) -> str:
    return digest(unix_lines(comment.body).strip())


def phrase_in(body: str, quote: str) -> str | None:
    """The bundle escapes text and drops what is hidden, so an honest quote can differ from the body in those ways."""
    forms = [form for form in (unix_lines(quote), unix_lines(html.unescape(quote))) if visible(form).strip()]
    return next((form for form in forms if form in unix_lines(body) or form in visible(body)), None)


def sight(
    reading: Reading, policy: Policy, shown: Collection[str] = (), quotes: Sequence[tuple[str, str]] = ()
) -> Sighting:
    item, comments = reading.item, reading.comments or []
    remarks = remarks_in(comments, reading.ref.repo, policy)
    return Sighting(
        ref=reading.ref,
        item=item and without_text(item),
        text_hash=text_hash(item) if item else "",
        ci=reading.ci,
        remarks=None if reading.comments is None else remarks,
        shown=[remark.id for remark in remarks if remark.id in shown],
        cited=[
            Cited(comment=comment.model_copy(update={"body": ""}), phrase=phrase_in(comment.body, quote))
            for comment_id, quote in quotes
            for comment in comments
            if comment.id == comment_id
        ],
        plans={comment.id: comment_hash(comment) for comment, _ in marked(comments, policy, "plan")},
    )


def snapshot(
    readings: Sequence[Reading],
    policy: Policy,
    taken_at: datetime,
    shown: Mapping[Ref, Collection[str]] | None = None,
    quotes: Sequence[tuple[str, str]] = (),
) -> Snapshot:
    sightings = [sight(reading, policy, (shown or {}).get(reading.ref, ()), quotes) for reading in readings]
    return Snapshot(taken_at=taken_at, sightings=sightings)
