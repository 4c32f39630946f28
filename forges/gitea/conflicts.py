"""Asks git whether two commits conflict.

Gitea's API cannot say: a conflict and a check still running both read `mergeable: false`, and both make a merge
answer "Please try again later".
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from forges.base import GitRemote
from forges.errors import Unavailable
from forges.git import Git, GitFailed
from rules.facts import Mergeability

FETCH_SECONDS = 600


async def obstacle(remote: GitRemote, base: str, head: str) -> Mergeability:
    """Unknown if git sees none, since Gitea must then be still checking."""
    with TemporaryDirectory(prefix="tatara-merge-") as scratch:
        git = Git(Path(scratch), {"maintenance.auto": "false"}).signed_in(remote)
        try:
            await git("init", "--bare", "--template=", f"--object-format={'sha256' if len(head) == 64 else 'sha1'}")
            # Commits only. The merge then fetches just the trees and files that it has to compare.
            await git("fetch", "--no-tags", "--filter=tree:0", "--", "forge", base, head, seconds=FETCH_SECONDS)
            if not await git.merge_bases(base, head) or await _conflict(git, base, head):
                return Mergeability.CONFLICT
            return Mergeability.BEHIND if await _changed_and_renamed(git, base, head) else Mergeability.UNKNOWN
        except GitFailed as failure:
            raise Unavailable(f"git could not compare the branches: {failure}") from None


async def _conflict(git: Git, base: str, head: str) -> bool:
    try:
        await git("merge-tree", "--write-tree", "--", base, head, seconds=FETCH_SECONDS)
    except GitFailed as failure:
        # A conflict is status 1 with a tree on standard output; status 1 alone is an error.
        if failure.status != 1 or not failure.output:
            raise
        return True
    return False


async def _changed_and_renamed(git: Git, base: str, head: str) -> bool:
    """Git follows a file that one side renamed and the other changed. Gitea does not, until the branch catches up."""
    diff = ["diff", "--name-only", "--no-renames"]
    for ours, theirs in ((base, head), (head, base)):
        removed = await git(*diff, "--diff-filter=D", f"{theirs}...{ours}", seconds=FETCH_SECONDS)
        changed = await git(*diff, "--diff-filter=M", f"{ours}...{theirs}", seconds=FETCH_SECONDS)
        if set(removed.splitlines()) & set(changed.splitlines()):
            return True
    return False
