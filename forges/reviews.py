"""Where a review's findings go: on a line that the diff shows, or else after the review's text."""

import re
from collections.abc import Mapping, Sequence

from rules.facts import InlineComment

BODY_LIMIT = 65_000
"""Characters. GitHub takes 65,536, and the others more."""
CUT = "\n\n(cut short)"

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")

Lines = dict[int, int | None]
"""Each line of the new file that a diff shows, with its number in the old file unless it was added."""


def shown_lines(patch: str) -> Lines:
    lines: Lines = {}
    old = new = 0
    for text in patch.split("\n"):
        if hunk := _HUNK.match(text):
            old, new = int(hunk[1]), int(hunk[2])
        elif new and text.startswith(("+", " ")):
            lines[new] = old if text[0] == " " else None
            old, new = old + (text[0] == " "), new + 1
        elif text.startswith("-"):
            old += 1
    return lines


def fits(finding: InlineComment, diff: Mapping[str, Lines]) -> bool:
    return finding.line in diff.get(finding.path or "", {})


def with_findings(body: str, findings: Sequence[InlineComment]) -> str:
    """If they do not all fit, the longest findings are cut first, so that each keeps its start."""
    entries = [f"\n\n{_place(finding)}{finding.body}" for finding in findings]
    room = max(0, BODY_LIMIT - len(body))
    for done, index in enumerate(sorted(range(len(entries)), key=lambda index: len(entries[index]))):
        share = room // (len(entries) - done)
        if len(entries[index]) > share:
            entries[index] = entries[index][: share - len(CUT)] + CUT if share > len(CUT) else ""
        room -= len(entries[index])
    return body + "".join(entries)


def _place(finding: InlineComment) -> str:
    if not finding.path:
        return ""
    # The path is an agent's text: it must not leave its code span or start a line.
    path = re.sub(r"[`\r\n]", " ", finding.path)
    return f"`{path}:{finding.line}`\n\n" if finding.line else f"`{path}`\n\n"
