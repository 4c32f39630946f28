"""What a process has to work with, and the view of it that one Project gets."""

import asyncio
from dataclasses import dataclass, field

from activities.workflows import Workflows
from config.catalog import Catalog, Tenant
from config.settings import Settings
from config.tokens import RunTokens
from forges.base import Forge
from forges.errors import Denied
from forges.registry import Forges
from rules.policy import Policy, same_login
from rules.text import masked


@dataclass(frozen=True)
class Services:
    settings: Settings
    catalog: Catalog
    forges: Forges
    workflows: Workflows
    tokens: RunTokens
    identified: dict[str, Tenant] = field(default_factory=dict)


@dataclass(frozen=True)
class Scope:
    services: Services
    project: str

    @property
    def tenant(self) -> Tenant:
        return self.services.catalog.tenant(self.project)

    @property
    def policy(self) -> Policy:
        return self.tenant.policy

    @property
    def workflows(self) -> Workflows:
        return self.services.workflows

    def forge(self, repo: str) -> Forge:
        return self.services.forges.of(self.project, repo)

    async def require_identity(self) -> None:
        """With a maintainer's token, what an agent writes would pass for that maintainer's word."""
        tenant = self.tenant
        repo, bot = next(iter(tenant.policy.repositories), None), tenant.policy.spec.scm.bot_login
        if repo and self.services.identified.get(self.project) is not tenant:
            if not same_login(login := await self.forge(repo).whoami(), bot):
                raise Denied(f"scm.botLogin is {bot}, but the token belongs to {login}.")
            self.services.identified[self.project] = tenant

    async def announce(self, to_tasks: bool) -> None:
        """Tells the Project's workflow of the configuration. Its Tasks hear too if that has changed."""
        fingerprint = self.tenant.fingerprint(self.services.settings.admin_secret)
        await self.workflows.tell_project(self.project, "configured", fingerprint, to_tasks)

    def mask(self, text: str, *more: str) -> str:
        settings = self.services.settings
        keys = [settings.anthropic_api_key.get_secret_value()] if settings.anthropic_api_key else []
        return masked(text, [*self.tenant.secret_values(), settings.admin_secret, *keys, *more])

    async def may_read(self, home: str | None, repo: str) -> bool:
        """Whatever a Task from a public repository reads, it could repeat in public."""
        if repo not in self.policy.repositories:
            return False
        if home is None or repo == home or repo in self.policy.repository(home).may_read:
            return True
        return (await self.forge(home).info()).private or not (await self.forge(repo).info()).private

    async def readable(self, home: str | None) -> list[str]:
        repos = list(self.policy.repositories)
        allowed = await asyncio.gather(*(self.may_read(home, repo) for repo in repos))
        return [repo for repo, may in zip(repos, allowed, strict=True) if may]
