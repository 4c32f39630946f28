"""Setting up on Gitea, which tells a token nothing about its scopes."""

from forges.gitea.client import Gitea
from forges.http import Json, decoded
from forges.rest import unless_gone
from forges.setup import Setup, Webhook

EVENTS = [
    "issues",
    "issue_label",
    "issue_comment",
    "pull_request",
    "pull_request_label",
    "pull_request_comment",
    "pull_request_review",
    "pull_request_sync",
    "status",
]


class GiteaSetup(Setup):
    forge: Gitea

    def __init__(self, forge: Gitea) -> None:
        self.forge = forge

    async def writers(self) -> list[str]:
        # Only an administrator may ask what others can do, but anyone may ask who can be assigned: the writers,
        # and members of teams that can read pull requests.
        logins = [user["login"] for user in await self.forge.get("/assignees")]
        teams = await self.forge.send("GET", "/teams", expect=(403, 405))  # 405 if a person owns the repository.
        if teams.status_code == 405 or (teams.is_success and all(map(_writes, decoded(teams)))):
            return logins
        direct = {user["login"] for user in await self.forge.every("/collaborators")}
        return [login for login in logins if login in direct]

    async def may_push(self) -> bool:
        return bool((await self.forge.repository())["permissions"]["push"])

    async def is_protected(self, branch: str) -> bool:
        return bool((await unless_gone(self.forge.branch(branch), {})).get("protected"))

    async def webhooks(self) -> list[Webhook]:
        return [
            Webhook(url=hook["config"]["url"], active=hook["active"], missing_events=_missing(hook["events"]))
            for hook in await self.forge.every("/hooks")
        ]

    async def add_webhook(self, url: str, secret: str) -> None:
        config = {"url": url, "secret": secret, "content_type": "json"}
        await self.forge.write("POST", "/hooks", type="gitea", active=True, events=EVENTS, config=config)


def _missing(sent: list[str]) -> list[str]:
    # Gitea takes one name for reviews and lists three.
    return [event for event in EVENTS if event not in sent and f"{event}_approved" not in sent]


def _writes(team: Json) -> bool:
    return team["permission"] in ("admin", "owner") or (team["units_map"] or {}).get("repo.code") == "write"
