"""Every tool, defined once for MCP and plain HTTP alike. None merges, reviews, labels or sets a status."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from crds.vocabulary import AgentKind
from rules.replies import Refusal
from rules.text import one_line
from rules.tools import arguments as a
from rules.tools import outcomes as o

IMPLEMENT, REVIEW, BRAINSTORM, REFINE, INCIDENT, DOCUMENTATION, UPGRADE = AgentKind


@dataclass(frozen=True)
class Tool:
    description: str
    arguments: Mapping[AgentKind, type[a.Arguments]]
    """By the kinds that may call it."""
    withheld: Mapping[AgentKind, tuple[str, ...]] = field(default_factory=dict)
    """Actions that a kind may not take."""


def _for(model: type[a.Arguments], *kinds: AgentKind) -> dict[AgentKind, type[a.Arguments]]:
    return dict.fromkeys(kinds or AgentKind, model)


TOOLS = {
    "task_get": Tool("This Task's state, issues, merge requests and spend.", _for(a.NoArguments)),
    "project_get": Tool("The Project's maintainers, budget and policies.", _for(a.NoArguments)),
    "repo_list": Tool("The repositories that you may read, each with a URL for `git clone`.", _for(a.NoArguments)),
    "task_context": Tool("The context bundle again, read from the forge just now.", _for(a.TaskContext)),
    "task_note": Tool(
        "Adds to the journal that later runs read. A plan is also posted on the issue for a maintainer to approve; "
        "a plan that differs from the approved one voids the approval.",
        _for(a.TaskNote) | _for(a.TaskNoteOrPlan, IMPLEMENT),
    ),
    "report_internal_issue": Tool(
        "Tells tatara's operators of a fault in your tools or environment. Not for faults in the repository.",
        _for(a.InternalIssue),
    ),
    "task_list": Tool("The Project's open Tasks.", _for(a.NoArguments, BRAINSTORM, INCIDENT, REFINE, UPGRADE)),
    "scm_read": Tool(
        "Reads issues, merge requests, comments, commits, or a merge request's CI with the end of failed jobs' logs.",
        _for(a.ScmRead),
    ),
    "issue_write": Tool(
        "Creates, edits, closes or comments on an issue. An issue that you create joins this Task, "
        "and no code ships until a maintainer has approved it too. Only issues that tatara wrote can be edited.",
        _for(a.IssueWrite, IMPLEMENT, REFINE),
        withheld={REFINE: ("create", "close")},
    ),
    "mr_write": Tool(
        "Opens a merge request from your pushed branch, comments on one, or replies to a comment on one.",
        _for(a.MrWrite, IMPLEMENT, DOCUMENTATION, UPGRADE, REVIEW, REFINE),
        withheld={REVIEW: ("open",), REFINE: ("open",)},
    ),
    "mr_takeover_request": Tool(
        "Hands a person's merge request to tatara, because the cited maintainer's comment asks for that. "
        "If it is granted, your run is over.",
        _for(a.TakeoverRequest, REVIEW),
    ),
    "submit_outcome": Tool(
        "Reports your result. An accepted outcome ends your run, except `approved`, after which you go on.",
        {
            IMPLEMENT: o.ImplementOutcome,
            DOCUMENTATION: o.CodeOutcome,
            UPGRADE: o.CodeOutcome,
            REVIEW: o.Verdict,
            BRAINSTORM: o.BrainstormOutcome,
            INCIDENT: o.IncidentOutcome,
            REFINE: o.RefineOutcome,
        },
    ),
}


def tools_of(kind: AgentKind) -> dict[str, Tool]:
    return {name: tool for name, tool in TOOLS.items() if kind in tool.arguments}


def faults_in(error: ValidationError) -> str:
    faults = [
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ").replace("Value error, ", "")
        for fault in error.errors(include_input=False, include_url=False)[:10]
    ]
    return one_line("; ".join(faults), 1000)


def parse(name: str, kind: AgentKind, given: Any) -> a.Arguments:
    yours = f"Your tools are {', '.join(tools_of(kind))}."
    if name not in TOOLS:
        raise Refusal(404, "unknown-tool", yours)
    if kind not in TOOLS[name].arguments:
        raise Refusal(403, "tool-not-allowed", yours)
    try:
        arguments = TOOLS[name].arguments[kind].model_validate(given)
    except ValidationError as error:
        raise Refusal(422, "invalid-arguments", faults_in(error)) from None
    if isinstance(arguments, a.ByAction) and arguments.action in TOOLS[name].withheld.get(kind, ()):
        raise Refusal(403, "action-not-allowed", f"A {kind} run may not {arguments.action} with {name}.")
    return arguments
