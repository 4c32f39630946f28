"""GitLab's webhooks, as hints."""

from datetime import datetime

from forges.http import Json
from forges.webhooks import Headers, What, require_equal
from rules.facts import Hint, Ref

_ACTIONS: dict[str, What] = {"open": "opened", "reopen": "reopened"}


def verify(secret: str, headers: Headers, body: bytes) -> None:
    require_equal(headers.get("x-gitlab-token"), secret)


def repository_path(payload: Json) -> Json:
    return (payload.get("project") or {}).get("path_with_namespace")


def hints(repo: str, headers: Headers, payload: Json) -> list[Hint]:
    kind = payload.get("object_kind")
    if kind not in ("issue", "merge_request", "note", "pipeline"):
        return []
    event = payload["object_attributes"]
    if kind == "pipeline":
        # A merged-results pipeline runs on a commit that no Task knows, so its merge request is named too.
        mr = payload.get("merge_request")
        ref = Ref(repo=repo, number=mr["iid"], is_mr=True) if mr else None
        return [Hint(repo=repo, ref=ref, sha=event["sha"], what="checks", at=_time(event.get("finished_at")))]
    what, sha, item = _ACTIONS.get(event.get("action"), "changed"), None, event
    if kind == "note":
        kind = {"Issue": "issue", "MergeRequest": "merge_request"}.get(event["noteable_type"])
        if not kind or event.get("system") or event.get("internal"):
            return []
        what, item = "commented" if event.get("action", "create") == "create" else "changed", payload[kind]
    elif event.get("oldrev"):
        what, sha = "pushed", event["last_commit"]["id"]
    ref = Ref(repo=repo, number=item["iid"], is_mr=kind == "merge_request")
    sender = (payload.get("user") or {}).get("username")
    return [Hint(repo=repo, ref=ref, sha=sha, what=what, sender=sender, at=_time(event.get("updated_at")))]


def _time(text: str | None) -> datetime | None:
    """GitLab writes ISO 8601 in some events, and `2026-01-02 03:04:05 UTC` or `... +0100` in others."""
    return datetime.fromisoformat(text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-")) if text else None
