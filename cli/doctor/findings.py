"""What a check found, and how that is shown."""

from typing import Literal, NamedTuple

from rich.table import Column

from cli import views


class Finding(NamedTuple):
    result: Literal["ok", "warn", "fail"]
    check: str
    found: str
    fix: str = ""
    repository: str = ""


def report(findings: list[Finding], as_json: bool) -> None:
    if as_json:
        views.as_json({"items": [finding._asdict() for finding in findings]})
        return
    colours = {"ok": "green", "warn": "yellow", "fail": "bold red"}
    rows = [
        (
            views.plain(finding.result, colours[finding.result]),
            f"{finding.repository}: {finding.check}".removeprefix(": "),
            views.plain(finding.found) + views.plain(finding.fix and f"\nFix: {finding.fix}", "bold"),
        )
        for finding in findings
    ]
    views.table([Column(no_wrap=True), Column(no_wrap=True), ""], rows)
    failed = sum(finding.result == "fail" for finding in findings)
    views.say(f"\nFailed checks: {failed}." if failed else "\nReady for `tatara up`.", "bold")
