"""What agents said and did, one file for each Task, outside workflow history."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import ValidationError

from rules.facts import Fact
from rules.runs import RunId

MAX_BYTES = 200 * 2**20
PAGE_BYTES = 2**20


class Line(Fact):
    kind: Literal["text", "tool", "result", "output", "notice"]
    text: str
    run: int = 0
    agent: str = ""


class Page(Fact):
    lines: list[Line]
    offset: int
    """Where the next page starts."""


class Transcripts:
    def __init__(self, data: Path) -> None:
        self.folder = data / "transcripts"

    def _path(self, task: str, incarnation: int) -> Path:
        return self.folder / f"{quote(task, safe='')}.{incarnation}"

    def append(self, run: RunId, lines: Iterable[Line]) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        signed = (line.model_copy(update={"run": run.number, "agent": run.kind.value}) for line in lines)
        with self._path(run.task, run.incarnation).open("ab", buffering=0) as file:
            if file.tell() < MAX_BYTES:
                # The leading newline closes a line that a crash left unfinished.
                file.write("".join(f"\n{line.model_dump_json()}\n" for line in signed).encode())

    def read(self, task: str, incarnation: int, offset: int) -> Page:
        path, lines = self._path(task, incarnation), []
        if path.exists():
            with path.open("rb") as file:
                file.seek(offset)
                for raw in file.readlines(PAGE_BYTES):
                    if raw.endswith(b"\n"):
                        offset += len(raw)
                        with suppress(ValidationError):
                            lines.append(Line.model_validate_json(raw))
        return Page(lines=lines, offset=offset)
