"""Setting up on GitHub."""

from forges.errors import Denied, Gone
from forges.github.app import Installation
from forges.github.client import GitHub
from forges.rest import unless_gone
from forges.setup import Scopes, Setup, Webhook

EVENTS = [
    "issues",
    "issue_comment",
    "pull_request",
    "pull_request_review",
    "pull_request_review_comment",
    "check_run",
    "workflow_run",
    "status",
]
APP_PERMISSIONS = [
    "contents:write",
    "issues:write",
    "pull_requests:write",
    "actions:write",
    "checks:read",
    "statuses:read",
]


class GitHubSetup(Setup):
    forge: GitHub

    def __init__(self, forge: GitHub) -> None:
        self.forge = forge

    async def writers(self) -> list[str]:
        people = await self.forge.every("/collaborators")
        return [user["login"] for user in people if user["permissions"]["push"] and user["type"] != "Bot"]

    async def may_push(self) -> bool:
        if isinstance(token := self.forge.http.token, Installation):
            return bool((await token.details())["permissions"].get("contents") == "write")
        return bool((await self.forge.repository())["permissions"]["push"])

    async def scopes(self) -> Scopes | None:
        if isinstance(token := self.forge.http.token, Installation):
            granted = [f"{name}:{level}" for name, level in (await token.details())["permissions"].items()]
            missing = [need for need in APP_PERMISSIONS if not {need, need.replace(":read", ":write")} & {*granted}]
            return Scopes(granted=granted, missing=missing)
        told = (await self.forge.http.send("GET", "/user")).headers.get("x-oauth-scopes")
        if told is None:  # A fine-grained token.
            return None
        granted = told.replace(",", " ").split()
        enough = {"repo"} if (await self.forge.info()).private else {"repo", "public_repo"}
        return Scopes(granted=granted, missing=[] if enough & {*granted} else ["repo"])

    async def is_protected(self, branch: str) -> bool:
        found = await unless_gone(self.forge.branch(branch), {})
        return bool(found.get("protected") or await self.forge.rules(branch))

    async def webhooks(self) -> list[Webhook]:
        try:
            hooks = await self.forge.every("/hooks")
        except Gone as error:  # How GitHub refuses.
            raise Denied("only an administrator of the repository may see its webhooks") from error
        return [
            Webhook(
                url=hook["config"].get("url", ""),
                active=hook["active"],
                missing_events=[event for event in EVENTS if not {event, "*"} & {*hook["events"]}],
            )
            for hook in hooks
        ]

    async def add_webhook(self, url: str, secret: str) -> None:
        config = {"url": url, "secret": secret, "content_type": "json"}
        try:
            await self.forge.write("POST", "/hooks", name="web", active=True, events=EVENTS, config=config)
        except Gone as error:
            raise Denied("only an administrator of the repository may add a webhook") from error
