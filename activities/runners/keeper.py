"""The process that minds one local run, so that the run outlives a worker and nothing outlives the run.

It is given the run's record and two open pipes. It holds `alive` until it exits, which is how any worker learns of
the end without a process id to trust, and a byte on `control` tells it to stop the run. It writes `code` last: a
record without one is a run that was lost.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

AGENT = [sys.executable, "-I", "-m", "agent.main"]
"""Isolated mode keeps the workspace and the run's home directory off `sys.path`."""
STOP, ABANDON = b"s", b"a"
LAST_WORDS_SECONDS = 1
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def keep(record: Path, control: int, command: list[str]) -> None:
    _prctl(PR_SET_CHILD_SUBREAPER, 1)  # A process that loses its parent becomes our child, however it forked.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    child = subprocess.Popen(command, preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGTERM))

    import psutil  # While the run starts, not before.

    def send(number: int, only: list[str] | None = None) -> None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if only is None or process.cmdline() == only:
                    process.send_signal(number)

    def obey() -> None:
        if os.read(control, 1) == ABANDON:
            abandoned.set()
        send(signal.SIGTERM, only=AGENT)
        threading.Event().wait(LAST_WORDS_SECONDS)
        send(signal.SIGKILL)

    abandoned = threading.Event()
    threading.Thread(target=obey, daemon=True).start()
    try:
        while (ended := os.wait())[0] != child.pid:
            pass
    finally:
        with suppress(ChildProcessError):
            while True:
                if os.waitpid(-1, os.WNOHANG)[0] == 0:
                    send(signal.SIGKILL)
                    os.wait()
    if not abandoned.is_set():
        code = os.waitstatus_to_exitcode(ended[1])
        (record / "code").write_text(str(128 - code if code < 0 else code))
    os._exit(0)


if __name__ == "__main__":
    keep(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
