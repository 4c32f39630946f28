"""`tatara-agent`: fetches the brief, prepares the working directory, runs the runtime and says how that ended."""

import asyncio
import importlib
import os
import signal
import sys
from pathlib import Path

from agent import process
from agent.environment import environment, write_git_identity
from agent.errors import CannotStart, Outage, RunOver
from agent.gateway import Gateway
from agent.transcript import Transcript
from agent.workspace import Workspace
from rules.exits import MAX_DETAIL, Exit, exit_code


def main() -> None:
    url, token = os.environ.get("TATARA_URL"), os.environ.get("TATARA_TOKEN")
    if not url or not token:
        sys.exit("tatara-agent is started by a runner, which sets TATARA_URL and TATARA_TOKEN")
    ending = asyncio.new_event_loop().run_until_complete(_run(Gateway(url, token)))
    print(" ".join(ending.detail.split())[:MAX_DETAIL], file=sys.stderr, flush=True)
    os._exit(exit_code(ending))  # The Task is waiting, and a thread may be stuck in a call that no longer matters.


async def _run(gateway: Gateway) -> Exit:
    async with Transcript(gateway) as transcript:
        work = asyncio.create_task(_work(gateway, transcript))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, work.cancel)
        try:
            ending = await work
        except CannotStart as error:
            ending = Exit(cause="failed-start", detail=str(error))
        except Outage as error:
            ending = Exit(cause="outage", detail=str(error))
        except (RunOver, asyncio.CancelledError):
            ending = Exit(cause="exited", detail="the run was stopped")
        await transcript.add("notice", ending.detail)
    return ending


async def _work(gateway: Gateway, transcript: Transcript) -> Exit:
    brief = await gateway.brief()
    if brief.runtime == "claude":  # Its SDK takes a second to import, which can pass while git works.
        asyncio.get_running_loop().run_in_executor(None, importlib.import_module, "agent.claude")
    env = environment(brief, gateway)
    write_git_identity(brief, Path(env["HOME"]))
    workspace = Workspace(Path.cwd(), brief, env, transcript)
    prompt = brief.prompt
    if notices := "\n".join(await workspace.prepare()):
        await transcript.add("notice", notices)
        prompt += f"\n\nAbout your workspace:\n{notices}\n"
    if brief.runtime == "claude":
        from agent.claude import Claude

        detail = await Claude(brief, env, gateway, transcript).run(prompt)
    else:
        status = await process.run(brief.command, Path.cwd(), env, transcript, stdin=prompt)
        detail = f"the command exited with status {status}"
    return Exit(cause="exited", detail=detail, unpushed=await workspace.unpushed())


if __name__ == "__main__":
    main()
