"""`tatara webhook`: has each Repository send its events to the gateway."""

import os
import re
import secrets
import sys
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import typer
from pydantic import SecretStr

from cli.views import say
from config.catalog import ConfigError, Credentials, Tenant
from config.files import FileSource
from crds.base import WEB_URL
from forges.errors import Denied, ForgeError
from forges.registry import open_setup
from forges.setup import Setup

SETUP_TOKEN = "TATARA_SETUP_TOKEN"
"""An administrator's token, since the bot's may not see or add webhooks. A running tatara never reads it."""


def setup_of(tenant: Tenant, repo: str, credentials: Credentials | None = None) -> AbstractAsyncContextManager[Setup]:
    scm = tenant.policy.spec.scm
    return open_setup(scm.provider, scm.address, tenant.policy.repository(repo).url, credentials or tenant.credentials)


def administrator(tenants: Mapping[str, Tenant]) -> Credentials | None:
    """None where there are several forges, since one's token must never be sent to another."""
    token = os.environ.get(SETUP_TOKEN, "").strip()
    one_forge = len({tenant.policy.spec.scm.address.lower() for tenant in tenants.values()}) == 1
    return Credentials(token=SecretStr(token)) if token and one_forge else None


async def register_webhooks(path: Path, gateway: str) -> None:
    gateway = re.sub("/webhooks(/[^/]*)?$", "", gateway.strip().rstrip("/"))
    again = f"Then run `tatara webhook {gateway}`."
    if not re.match(WEB_URL, gateway):
        raise ConfigError("No webhook was added. Run `tatara webhook URL`, with a URL like https://tatara.example.com.")
    if sys.stdin.isatty():
        _ask_for_webhook_secrets(await FileSource(path).load())
    tenants = await FileSource(path).load()
    for project, tenant in tenants.items():
        url, secret = f"{gateway}/webhooks/{project}", tenant.credentials.webhook_secret
        if not secret:
            raise ConfigError(f"No webhook was added. Set {secret_source(tenant)} to a long random value. {again}")
        for repo in tenant.policy.repositories:
            try:
                async with setup_of(tenant, repo, administrator(tenants)) as setup:
                    if any(hook.url == url for hook in await setup.webhooks()):
                        say(f"{repo} already sends to {url}. To change its secret, delete it on the forge first.")
                    else:
                        await setup.add_webhook(url, secret.get_secret_value())
                        say(f"{repo} now sends its events to {url}.")
            except ForgeError as error:
                fix = f"Set {SETUP_TOKEN} to an administrator's token." if isinstance(error, Denied) else "See to that."
                raise ConfigError(f"No webhook was added to {repo}: {error}\n{fix} {again}") from None


def secret_source(tenant: Tenant) -> str:
    name = tenant.policy.spec.scm_secret_ref
    return f"`webhookSecret` in the Secret {name}" if name else "TATARA_WEBHOOK_SECRET"


def _ask_for_webhook_secrets(tenants: Mapping[str, Tenant]) -> None:
    if not os.environ.get(SETUP_TOKEN):
        question = "Paste a token of the repository's administrator. It is not kept (Enter to use the bot's)"
        os.environ[SETUP_TOKEN] = typer.prompt(question, "", hide_input=True, show_default=False)
    if any(not (each.credentials.webhook_secret or each.policy.spec.scm_secret_ref) for each in tenants.values()):
        secret = os.environ["TATARA_WEBHOOK_SECRET"] = secrets.token_hex(24)
        say("The webhook's secret is shown only now. Set it wherever tatara runs:")
        say(f"  export TATARA_WEBHOOK_SECRET={secret}")
