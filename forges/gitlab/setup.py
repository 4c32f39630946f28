"""Setting up on GitLab."""

from forges.gitlab.api import account
from forges.gitlab.client import GitLab
from forges.http import decoded
from forges.rest import segment, unless_gone
from forges.setup import Scopes, Setup, Webhook

EVENTS = ["issues_events", "merge_requests_events", "note_events", "pipeline_events"]
DEVELOPER = 30


class GitLabSetup(Setup):
    forge: GitLab

    def __init__(self, forge: GitLab) -> None:
        self.forge = forge

    async def writers(self) -> list[str]:
        members = await self.forge.every("/members/all")
        people = [account(user) for user in members if user["access_level"] >= DEVELOPER and user["state"] == "active"]
        return [person.login for person in people if person and not person.is_bot]

    async def may_push(self) -> bool:
        me = await self.forge.user()
        member = await unless_gone(self.forge.get(f"/members/all/{me['id']}"), {"access_level": 0})
        return bool(member["access_level"] >= DEVELOPER)

    async def scopes(self) -> Scopes | None:
        reply = await self.forge.http.send("GET", "/personal_access_tokens/self", expect=(400, 404))
        if not reply.is_success:  # An OAuth token.
            return None
        granted = decoded(reply)["scopes"]
        return Scopes(granted=granted, missing=[] if "api" in granted else ["api"])

    async def is_protected(self, branch: str) -> bool:
        found = await unless_gone(self.forge.get(f"/repository/branches/{segment(branch)}"), {})
        return bool(found.get("protected"))

    async def webhooks(self) -> list[Webhook]:
        return [
            Webhook(
                url=hook["url"],
                active=hook.get("alert_status", "executable") == "executable",
                missing_events=[event for event in EVENTS if not hook.get(event)],
            )
            for hook in await self.forge.every("/hooks")
        ]

    async def add_webhook(self, url: str, secret: str) -> None:
        await self.forge.write(
            "POST", "/hooks", url=url, token=secret, push_events=False, **dict.fromkeys(EVENTS, True)
        )
