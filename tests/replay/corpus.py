"""The recorded histories, each with what its workflow answered at that point. `make corpus` records them afresh."""

import json
import lzma
from pathlib import Path

from pydantic_core import to_jsonable_python

PATH = Path(__file__).with_name("corpus.json.xz")
QUERIES = {
    "Task": [("context",), ("status",)],
    "Project": [("queue",), ("expenses",)],
    "Repository": [("enrolled",), *(("owner", f"!{number}") for number in range(1, 20))],
    "Trigger": [],
}


def load():
    return json.loads(lzma.decompress(PATH.read_bytes()))


def save(entries):
    PATH.write_bytes(lzma.compress(json.dumps(entries).encode(), preset=9))


def final_state(answers):
    """Of a Task's `status` only the timeline counts. The rest is drawn from `context`, and a release may reword it."""
    state = to_jsonable_python(answers)
    if "status" in state:
        state["status"] = state["status"]["status"]["timeline"]
    return state
