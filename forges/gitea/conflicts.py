"""Asks git whether two commits conflict.

Gitea's API cannot say: a conflict and a check still running both read `mergeable: false`, and both make a merge
answer "Please try again later".
"""

import asyncio
import os
from tempfile import TemporaryDirectory

from forges.base import GitRemote
from forges.errors import Unavailable
from rules.facts import Mergeability


async def obstacle(remote: GitRemote, base_sha: str, head_sha: str) -> Mergeability:
    """Unknown if git sees none, since Gitea must then be still checking."""
    with TemporaryDirectory(prefix="tatara-merge-") as scratch:
        await _git(scratch, remote, "init", "--bare", "--template=", f"--object-format={_format(head_sha)}")
        await _git(scratch, remote, "remote", "add", "origin", remote.url)
        # Commits only. The merge then fetches just the trees and files that it has to compare.
        await _git(scratch, remote, "fetch", "--no-tags", "--filter=tree:0", "--", "origin", base_sha, head_sha)
        merge = ["merge-tree", "--write-tree", "--", base_sha, head_sha]
        if (await _git(scratch, remote, *merge)).count("\n") > 1:  # A clean merge prints only its tree.
            return Mergeability.CONFLICT
        # Git follows a file that one side renamed and the other changed. Gitea does not, until the branch catches up.
        diff = ["diff", "--name-only", "--no-renames"]
        for ours, theirs in ((base_sha, head_sha), (head_sha, base_sha)):
            removed = await _git(scratch, remote, *diff, "--diff-filter=D", f"{theirs}...{ours}")
            changed = await _git(scratch, remote, *diff, "--diff-filter=M", f"{ours}...{theirs}")
            if set(removed.splitlines()) & set(changed.splitlines()):
                return Mergeability.BEHIND
        return Mergeability.UNKNOWN


def _format(sha: str) -> str:
    return "sha256" if len(sha) == 64 else "sha1"


async def _git(directory: str, remote: GitRemote, *arguments: str) -> str:
    settings = {"http.extraHeader": f"Authorization: {remote.authorization}", "http.followRedirects": "false"}
    settings |= {"maintenance.auto": "false", "credential.helper": ""}
    if authorities := os.environ.get("SSL_CERT_FILE"):
        settings["http.sslCAInfo"] = authorities
    env = os.environ | {"GIT_DIR": directory, "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(settings))}
    for index, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec("git", *arguments, env=env, stdout=pipe, stderr=pipe)
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
    # A conflict is status 1 with a tree on standard output; status 1 alone is an error.
    if process.returncode and not (process.returncode == 1 and output):
        raise Unavailable(f"git {arguments[0]}: {errors.decode(errors='replace').strip()[-500:]}")
    return output.decode(errors="replace")
