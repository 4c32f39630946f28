"""Runs agents as processes on this machine.

    <data>/runs/<task>.<incarnation>/<number>/    a run's record, which only we and its keeper write
    <data>/workspaces/<task>.<incarnation>/       `writer/` for the whole Task, and `<number>/` for one other run

A workspace is only ever created and deleted here. What is in it is an agent's, and is never read.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from activities.runners import keeper, sandbox
from activities.runners.base import Launch, StartFailed
from activities.runners.network import Network
from config.programs import ProgramError
from config.settings import Settings
from rules.exits import Exit, read_exit
from rules.runs import RunId

LOG_TAIL_BYTES = 4096


class LocalRunner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._records = settings.data.resolve() / "runs"
        self._workspaces = settings.data.resolve() / "workspaces"

    async def start(self, launch: Launch) -> None:
        record, place = self._record(launch.run), self._place(launch.run)
        path = [entry for entry in os.get_exec_path() if entry.startswith("/")]
        env = {
            "PATH": os.pathsep.join([*path, f"{sys.base_prefix}/bin"]),
            "HOME": str(place / "home"),
            "TATARA_URL": launch.gateway_url,
            "TATARA_TOKEN": launch.token,
        }
        if record.exists():
            return
        try:
            command, network = await self._prepare(launch, place)
            with _claim(record) as pipes:
                if pipes:
                    _spawn(keeper.command_line(record, pipes[1], command, network), record, pipes, place / "work", env)
        except (OSError, ProgramError) as error:
            raise StartFailed(str(error)) from error

    async def _prepare(self, launch: Launch, place: Path) -> tuple[list[str], Network | None]:
        settings = self._settings
        self._workspaces.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("work", "home"):
            (place / name).mkdir(parents=True, exist_ok=True)
            if os.geteuid() == 0:
                await _hand_over(place / name, sandbox.NOBODY if settings.sandbox else 0)
        if not settings.sandbox:
            return keeper.AGENT, None
        secret = [settings.data, settings.config]
        return await sandbox.confine(keeper.AGENT, place, secret, launch.agent, launch.gateway_url)

    async def watch(self, run: RunId, known: str) -> Exit | str:
        if known:
            return ""  # Nothing delays a local start.
        await _gone(self._record(run))
        return await self._conclude(run)

    async def stop(self, run: RunId, grace: float) -> Exit:
        record = self._record(run)
        with _claim(record):  # If the run has not started, now it never will.
            pass
        with suppress(TimeoutError):
            await asyncio.wait_for(_gone(record), grace)
        await _end(record, keeper.STOP)
        return await self._conclude(run)

    async def stop_all(self) -> None:
        """Ends every run at once. They count as lost, so their Tasks start them again at no cost."""
        await asyncio.gather(*(_end(record, keeper.ABANDON) for record in self._records.glob("*/[0-9]*")))

    async def discard(self, task: str, incarnation: int) -> None:
        name = _folder(task, incarnation)
        await asyncio.gather(*(_end(record, keeper.STOP) for record in (self._records / name).glob("[0-9]*")))
        await _delete(self._workspaces / name)
        await _delete(self._records / name)

    def _record(self, run: RunId) -> Path:
        return self._records / _folder(run.task, run.incarnation) / str(run.number)

    def _place(self, run: RunId) -> Path:
        """Only writers share a home directory: what is left in one can steer every program that runs there later."""
        name = "writer" if run.kind.writes_code else str(run.number)
        return self._workspaces / _folder(run.task, run.incarnation) / name

    async def _conclude(self, run: RunId) -> Exit:
        if not run.kind.writes_code:
            await _delete(self._place(run))
        record = self._record(run)
        try:
            code = int((record / "code").read_text())
        except (FileNotFoundError, ValueError):
            return Exit(cause="lost", detail="the run's process is gone")
        with (record / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            return read_exit(code, log.read().decode(errors="replace"))


def _folder(task: str, incarnation: int) -> str:
    return f"{quote(task, safe='')}.{incarnation}"


@contextmanager
def _claim(record: Path) -> Iterator[tuple[int, int] | None]:
    """Creates the record in one step, its pipes `alive` and `control` already open. None if it was there before."""
    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        draft = Path(tempfile.mkdtemp(dir=record.parent, prefix="draft-"))
        stack.callback(shutil.rmtree, draft, ignore_errors=True)

        def pipe(name: str) -> int:
            os.mkfifo(draft / name, 0o600)
            descriptor = os.open(draft / name, os.O_RDWR)
            stack.callback(os.close, descriptor)
            return descriptor

        pipes: tuple[int, int] | None = pipe("alive"), pipe("control")
        try:
            draft.rename(record)
        except OSError:
            if not record.exists():
                raise
            pipes = None
        yield pipes


def _spawn(command: list[str], record: Path, pipes: tuple[int, int], cwd: Path, env: dict[str, str]) -> None:
    # Not asyncio's subprocess, which kills its child when the worker's loop closes.
    with (record / "log").open("ab") as log:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pipes,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()


async def _gone(record: Path) -> None:
    """Returns once the keeper has exited: its pipe then has no writer, and reads as ended."""
    try:
        alive = os.open(record / "alive", os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(alive, ended.set)
    try:
        while _has_writer(alive):
            with suppress(TimeoutError):  # macOS does not wake a reader when a named pipe closes.
                await asyncio.wait_for(ended.wait(), None if sys.platform == "linux" else 0.2)
            ended.clear()
    finally:
        loop.remove_reader(alive)
        os.close(alive)


def _has_writer(pipe: int) -> bool:
    try:
        return os.read(pipe, 1) != b""
    except BlockingIOError:
        return True


async def _end(record: Path, order: bytes) -> None:
    # Opening fails if the keeper has already exited.
    with suppress(OSError), os.fdopen(os.open(record / "control", os.O_WRONLY | os.O_NONBLOCK), "wb") as control:
        control.write(order)
    await _gone(record)


async def _hand_over(directory: Path, user: int) -> None:
    if (await asyncio.to_thread(directory.stat)).st_uid != user:
        await asyncio.to_thread(subprocess.call, ["chown", "-hR", f"{user}:{user}", str(directory)])


async def _delete(directory: Path) -> None:
    """These programs follow no link and mind no depth. Go, for one, makes its caches read-only."""
    script = 'test ! -e "$1" || rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1"; rm -rf "$1"; }'
    await asyncio.to_thread(subprocess.call, ["/bin/sh", "-c", script, "sh", str(directory)])
