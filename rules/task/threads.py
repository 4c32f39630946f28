"""What a Task remembers of a thread: not its text, only who last spoke and whether an agent has read it."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from enum import IntEnum

from rules.facts import Comment, Fact
from rules.policy import Policy

KEPT = 10
"""Remarks kept of maintainers, and again of everyone else, so that no flood can push a maintainer's out."""

LATE_ARRIVAL = timedelta(minutes=1)
"""A thread is read in several calls, so a comment can turn up after a slightly newer one."""


class Attention(IntEnum):
    FRESH = 0
    NOTICED = 1
    """It has had its chance to release a park, but no agent that could act on it has read it."""
    READ = 2


class Remark(Fact):
    id: str
    author: str
    at: datetime
    attention: Attention = Attention.FRESH

    def raised_to(self, attention: Attention) -> "Remark":
        return self.model_copy(update={"attention": max(self.attention, attention)})


def speaks(comment: Comment, repo: str, policy: Policy) -> bool:
    """Whether a comment that passed intake asks for attention. A bare approving review does not."""
    return policy.can_wake(repo, comment.author) and (bool(comment.body.strip()) or comment.kind == "changes-requested")


def remarks_in(comments: Sequence[Comment], repo: str, policy: Policy) -> list[Remark]:
    spoken = [(c, c.author.login) for c in comments if c.author and speaks(c, repo, policy)]
    maintainers = [entry for entry in spoken if policy.is_maintainer(repo, entry[1])]
    others = [entry for entry in spoken if not policy.is_maintainer(repo, entry[1])]
    return [Remark(id=c.id, author=login, at=c.created_at) for c, login in maintainers[-KEPT:] + others[-KEPT:]]


class Thread(Fact):
    remarks: tuple[Remark, ...] = ()
    read_until: datetime | None = None
    as_of: datetime | None = None

    def attention_to(self, comment_id: str, at: datetime) -> Attention:
        if known := next((remark for remark in self.remarks if remark.id == comment_id), None):
            return known.attention
        # An old comment comes back into view when newer ones are deleted, or when an allowlist changes.
        return Attention.READ if self.read_until and at < self.read_until - LATE_ARRIVAL else Attention.FRESH

    def refreshed(self, remarks: Sequence[Remark], as_of: datetime) -> "Thread":
        if self.as_of and as_of < self.as_of:
            return self
        kept = tuple(remark.raised_to(self.attention_to(remark.id, remark.at)) for remark in remarks)
        return Thread(remarks=kept, read_until=self.read_until, as_of=as_of)

    def marked(self, attention: Attention, only: Collection[str] | None = None) -> "Thread":
        remarks = tuple(r.raised_to(attention) if only is None or r.id in only else r for r in self.remarks)
        read = [remark.at for remark in remarks if remark.attention is Attention.READ]
        read_until = max([*read, *filter(None, [self.read_until])], default=None)
        return Thread(remarks=remarks, read_until=read_until, as_of=self.as_of)
