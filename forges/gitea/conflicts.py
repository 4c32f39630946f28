"""Asks git whether two commits conflict.

Gitea's API cannot say: a conflict and a check still running both read `mergeable: false`, and both make a merge
answer "Please try again later".
"""

import asyncio
import os
from tempfile import TemporaryDirectory

from forges.base import GitRemote
from forges.errors import Unavailable


async def conflicts(remote: GitRemote, base_sha: str, head_sha: str) -> bool:
    with TemporaryDirectory(prefix="tatara-merge-") as scratch:
        await _git(scratch, remote, "init", "--bare", "--template=", f"--object-format={_format(head_sha)}")
        await _git(scratch, remote, "remote", "add", "origin", remote.url)
        # Commits only. The merge then fetches just the trees and files that it has to compare.
        await _git(scratch, remote, "fetch", "--no-tags", "--filter=tree:0", "--", "origin", base_sha, head_sha)
        merge = ["merge-tree", "--write-tree", "--allow-unrelated-histories", "--", base_sha, head_sha]
        return await _git(scratch, remote, *merge) == 1


def _format(sha: str) -> str:
    return "sha256" if len(sha) == 64 else "sha1"


async def _git(directory: str, remote: GitRemote, *arguments: str) -> int:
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
    return process.returncode or 0
