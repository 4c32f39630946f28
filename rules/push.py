"""Which pushes the git relay takes. Whether this run may push to this branch is for its Task to say."""

import glob
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from rules.replies import Refusal

MAX_PUSH_BYTES = 100 * 2**20
SYMLINK, SUBMODULE = "120000", "160000"


@dataclass(frozen=True)
class Update:
    ref: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Edit:
    """One path in a diff. A rename is two edits."""

    path: str
    before: str
    after: str
    mode: str


@dataclass(frozen=True)
class History:
    """What git says about one update, measured against the base branch."""

    base: str
    fast_forward: bool
    committed: frozenset[Edit]
    """By the pushed commits that are neither merges nor on the base branch."""
    proposed: frozenset[Edit]
    """What the branch would bring to the base after this push."""
    proposed_before: frozenset[Edit]
    """The same before it: people may have changed CI on this branch."""
    apart: frozenset[Edit]
    """For a new branch, how it differs from the base as that stands now."""
    symlinks: Mapping[str, str]


def too_large() -> Refusal:
    return Refusal(
        413,
        "push-too-large",
        f"A push may hold {MAX_PUSH_BYTES // 2**20} MiB. Take build output and other large files out of your "
        "unpushed commits, or push the commits a few at a time.",
    )


def branch_moved() -> Refusal:
    return Refusal(
        409,
        "not-fast-forward",
        "The branch has commits that this push lacks, and pushed history is never rewritten. "
        "Run `git pull --no-rebase origin $TATARA_BRANCH`, then push without force.",
    )


def no_base(base: str) -> Refusal:
    # The first branch pushed to an empty repository becomes its default branch, with no review.
    return Refusal(
        409,
        "no-base-branch",
        f"The forge has no branch {base} to merge into: the repository may be empty. "
        "End with `discuss`, and ask a maintainer to push a first commit to it.",
    )


def sole_update(updates: list[Update], has_options: bool) -> tuple[Update, str]:
    """The one branch that a push may move, and the commit that it moves to."""
    if has_options:
        raise Refusal(403, "push-option", "Push options are not passed on. Push without -o.")
    if len(updates) != 1:
        raise Refusal(403, "several-refs", "Push your own branch alone: `git push origin HEAD`.")
    [update] = updates
    if not update.ref.startswith("refs/heads/"):
        raise Refusal(403, "not-a-branch", "Tags and other refs cannot be pushed. Run `git push origin HEAD`.")
    if update.new is None:
        raise Refusal(403, "deletion", "Branches cannot be deleted.")
    return update, update.new


def check_history(history: History, protected_paths: list[str]) -> None:
    if not history.fast_forward:
        raise branch_moved()
    patterns = _through_symlinks(protected_paths, history.symlinks)
    base = f"origin/{history.base}"
    # Single commits count even if a later one undoes them: a merge by rebase replays them one by one.
    if paths := _protected(history.committed | (history.proposed - history.proposed_before), patterns):
        raise Refusal(
            403,
            "protected-path",
            f"This push changes CI definitions, which only people may do: {paths}. Rewrite your unpushed commits so "
            f"that none touches them (a revert on top is not enough), and when you merge {base}, take its version. "
            "If the work needs this change, describe it for a maintainer to make.",
        )
    # Otherwise an agent could choose any CI definition that the base ever had, by where it starts its branch.
    if paths := _protected(history.apart, patterns):
        raise Refusal(
            409,
            "outdated-ci",
            f"A new branch must start with the current CI definitions, and these have changed: {paths}. "
            f"Run `git fetch origin`, merge {base}, and push again.",
        )


def _protected(edits: Iterable[Edit], patterns: set[str]) -> str:
    """The first few protected paths among the edits, for a message."""
    paths = {edit.path for edit in edits if _covers(patterns, edit.path, edit.mode in (SYMLINK, SUBMODULE))}
    return ", ".join(map(repr, sorted(paths)[:10]))


def _covers(patterns: set[str], path: str, is_link: bool) -> bool:
    """A pattern covers what it matches, all below that, and a link in place of a directory above it."""
    path = path.casefold()
    return any(
        fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*") or (is_link and pattern.startswith(f"{path}/"))
        for pattern in patterns
    )


def _through_symlinks(protected_paths: list[str], symlinks: Mapping[str, str]) -> set[str]:
    """The patterns in one spelling, and with them whatever a protected symlink leads to."""
    written = [posixpath.normpath(pattern).lstrip("/").casefold() for pattern in protected_paths]
    patterns: set[str] = set()
    added = {*written, *(pattern.replace("**/", "") for pattern in written)}
    while added:
        patterns |= added
        added = {
            glob.escape(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)).casefold())
            for path, target in symlinks.items()
            if _covers(added, path, is_link=True)
        } - patterns
    return patterns
