"""`tatara doctor`: what an installation needs, each thing with its fix. It changes nothing on the forge."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import httpx
from rich.table import Column
from structlog.testing import capture_logs
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from activities.runners.sandbox import readable_places, sandbox_problem
from agent.environment import uses_relay
from cli import views
from cli.enrolling import SETUP_TOKEN, TOKEN_ADVICE, administrator, secret_source, setup_of
from config.catalog import ConfigError, Credentials, Tenant
from config.files import FileSource
from config.programs import program
from config.settings import Settings
from crds.agent import Agent
from forges.errors import Denied, ForgeError
from forges.setup import Setup
from rules.gates.ci import fold
from rules.policy import Policy, listed, same_login
from rules.runs import Brief
from rules.text import some
from worker import temporal

OLDEST_GIT = (2, 38)
RECENT = 5
"""How many commits and merge requests are searched for signs of CI."""
PATIENCE = 10


class Finding(NamedTuple):
    result: Literal["ok", "warn", "fail"]
    check: str
    found: str
    fix: str = ""
    repository: str = ""


async def examine(settings: Settings) -> list[Finding]:
    try:
        tenants = await FileSource(settings.config).load()
        findings = [Finding("ok", "configuration", str(settings.config))]
    except ConfigError as error:
        tenants, findings = {}, [Finding("fail", "configuration", str(error), "Mend that, and run this again.")]
    agents = [tenant.policy.agent(repo) for tenant in tenants.values() for repo in tenant.policy.repositories]
    findings += [_git(), *await asyncio.gather(_sandbox(settings), _temporal(), _model_key(settings, agents))]
    findings += map(_hidden, sorted({path for agent in agents if settings.sandbox for path in _out_of_sight(agent)}))
    for name, tenant in tenants.items():
        if not tenant.policy.repositories:
            findings.append(Finding("fail", "configuration", f"{name} has no Repository.", "Add one to the file."))
        for repo in tenant.policy.repositories:
            own = [finding async for finding in _repository(tenants, tenant, repo)]
            findings += [finding._replace(repository=repo) for finding in own]
    return findings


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


def _git() -> Finding:
    said = shutil.which("git") and subprocess.run(["git", "--version"], capture_output=True, text=True).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", said or "")[:2])) < OLDEST_GIT:
        return Finding("fail", "git", said or "git is not on PATH.", "Install git {}.{} or later.".format(*OLDEST_GIT))
    return Finding("ok", "git", str(said))


async def _sandbox(settings: Settings) -> Finding:
    if not settings.sandbox:
        return Finding("warn", "sandbox", "Agents run with all of this user's access.", "Leave --no-sandbox out.")
    with capture_logs() as logged:
        problem = await sandbox_problem()
    if problem:
        fix = "Do as that says, or pass --no-sandbox to give agents all of this user's access."
        return Finding("fail", "sandbox", problem, fix)
    if logged:
        return Finding("warn", "sandbox", logged[0]["event"], "Do as that says, if builds download anything.")
    return Finding("ok", "sandbox", "A confined command ran.")


def _out_of_sight(agent: Agent) -> list[Path]:
    named = [Path(word) for word in agent.command if word.startswith("/") and os.access(word, os.F_OK)]
    return [path for path in named if not any(map(path.is_relative_to, readable_places(agent)))]


def _hidden(path: Path) -> Finding:
    found = f"agent.command names {path}, which the sandbox hides."
    return Finding("fail", "sandbox", found, "Add it, or its directory, to agent.readOnlyPaths.")


async def _temporal() -> Finding:
    address = temporal.configured_address()
    try:
        if not address:
            return Finding("ok", "temporal", f"`tatara up` runs its own, with {await program('temporal')}")
        async with asyncio.timeout(PATIENCE):
            client = await temporal.connect()
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (ConfigError, RPCError, TimeoutError) as error:
        fix = "Check TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and the credentials, or unset them to use the embedded one."
        found = str(error) or f"Temporal does not answer at {address}."
        return Finding("fail", "temporal", found, fix if address else "Put Temporal's `temporal` program on PATH.")
    return Finding("ok", "temporal", f"{address}, namespace {client.namespace}")


def _is_relayed(agent: Agent) -> bool:
    env = agent.extra_env | dict.fromkeys(agent.secret_env, "set")
    return uses_relay(Brief.model_construct(runtime=agent.runtime, env=env))  # type: ignore[call-arg]


async def _model_key(settings: Settings, agents: list[Agent]) -> Finding:
    key, base = settings.anthropic_api_key, settings.anthropic_base_url.rstrip("/")
    value = key.get_secret_value().strip() if key else ""
    if not value and agents and not any(agent.runtime == "claude" and _is_relayed(agent) for agent in agents):
        return Finding("ok", "model key", "None is set, and no agent is known to need one.")
    if not re.fullmatch("[!-~]+", value):
        found = "ANTHROPIC_API_KEY has a stray character in it." if value else "ANTHROPIC_API_KEY is not set."
        return Finding("fail", "model key", found, "Set it to a key for Anthropic's API, wherever tatara runs.")
    try:
        async with httpx.AsyncClient(timeout=PATIENCE) as client:
            # Listing models is free.
            reply = await client.get(
                f"{base}/v1/models", headers={"x-api-key": value, "anthropic-version": "2023-06-01"}
            )
    except (httpx.RequestError, httpx.InvalidURL) as error:
        found = f"The model's API does not answer ({type(error).__name__})."
        return Finding("fail", "model key", found, "Check ANTHROPIC_BASE_URL, HTTPS_PROXY and the network.")
    where = reply.url.netloc.decode()
    if reply.status_code in (401, 403):
        return Finding("fail", "model key", f"{where} refuses it.", "Set ANTHROPIC_API_KEY to a key that is active.")
    if not reply.is_success:
        found = f"It could not be checked: {where} answers {reply.status_code} for /v1/models."
        return Finding("warn", "model key", found, "Check that ANTHROPIC_BASE_URL is right, without a final /v1.")
    return Finding("ok", "model key", f"{where} accepts it.")


async def _repository(tenants: Mapping[str, Tenant], tenant: Tenant, repo: str) -> AsyncIterator[Finding]:
    policy, check = tenant.policy, "token"
    try:
        async with setup_of(tenant, repo) as setup:
            login, bot = await setup.forge.whoami(), policy.spec.scm.bot_login
            if same_login(login, bot):
                yield Finding("ok", check, f"It belongs to {login}.")
            else:
                fix = f"Use a token of {bot}, or correct scm.botLogin. A maintainer's own token will not do."
                yield Finding("fail", check, f"It belongs to {login}, but scm.botLogin is {bot}.", fix)
            steps = {
                "access": _access,
                "scopes": _scopes,
                "approvers": _approvers,
                "protection": _protection,
                "ci": _ci,
            }
            for check, step in steps.items():
                result, *words = await step(setup, policy, repo)
                yield Finding(result, check, *words)
        check = "webhook"
        result, *words = await _webhook(tenant, repo, administrator(tenants))
        yield Finding(result, check, *words)
    except Denied as error:
        url, token = policy.repository(repo).url, TOKEN_ADVICE[policy.spec.scm.provider]
        fix = f"Use {token}, from an account that may write to {url}."
        yield Finding("fail", check, str(error), fix)
    except ForgeError as error:
        yield Finding("fail", "forge", str(error), "Check scm.url, HTTPS_PROXY and that the forge is up.")
    for finding in _spending(policy, repo):
        yield finding


Verdict = tuple[Literal["ok", "warn", "fail"], str, str]
"""The result, what was found, and the fix."""


async def _access(setup: Setup, policy: Policy, repo: str) -> Verdict:
    if (await setup.forge.info()).archived:
        return "fail", "The repository is archived.", "Unarchive it, or remove this Repository."
    if not await setup.may_push():
        return "fail", "The bot may not push.", f"Give {policy.spec.scm.bot_login} write access."
    return "ok", "The bot may push.", ""


async def _scopes(setup: Setup, policy: Policy, repo: str) -> Verdict:
    scopes = await setup.scopes()
    if scopes and scopes.missing:
        return "fail", f"The token lacks {some(scopes.missing)}.", "Grant that, or create a token that has it."
    await setup.forge.issues("open", 1, 1)
    return "ok", some(scopes.granted) if scopes else "It can read. The forge does not tell whether it can write.", ""


async def _approvers(setup: Setup, policy: Policy, repo: str) -> Verdict:
    if not (maintainers := policy.maintainers(repo)):
        return "fail", "Nobody can approve.", "Name a person in maintainerLogins. The bot does not count."
    writers = await setup.writers()
    if strangers := [login for login in maintainers if not listed(login, writers)]:
        fix = "Check the spelling in maintainerLogins: whoever holds such a login can approve."
        return "warn", f"Not known to have write access: {some(strangers)}.", fix
    return "ok", some(maintainers), ""


async def _protection(setup: Setup, policy: Policy, repo: str) -> Verdict:
    branch = (await setup.forge.info()).default_branch
    if await setup.is_protected(branch):
        return "ok", f"{branch} is protected.", ""
    return (
        "warn",
        f"{branch} is not protected.",
        "On the forge, let only merge requests change it, and require your CI.",
    )


async def _ci(setup: Setup, policy: Policy, repo: str) -> Verdict:
    forge, ci = setup.forge, policy.repository(repo).ci
    if not (commits := await forge.commits(None, RECENT, 1)):
        return "fail", "The repository is empty.", "Push a first commit."
    reads = [forge.checks(commit.sha) for commit in commits]
    reads += [forge.checks(mr.head_sha, mr.ref.number) for mr in await forge.merge_requests("all", RECENT, 1)]
    seen = [check for checks in await asyncio.gather(*reads) for check in checks]
    required = ci.required_checks or await forge.required_checks((await forge.info()).default_branch)
    names = some(dict.fromkeys(check.name for check in seen))
    passed = [check.model_copy(update={"result": "success"}) for check in seen]
    verdict = fold("", passed, required, ci.required)
    if verdict.state == "green":
        if not seen:
            return "warn", "There is no CI, so a review alone merges.", "Add CI, and remove `ci.required: false`."
        return "ok", f"These decide: {some(required)}." if required else f"All checks decide. Seen: {names}.", ""
    if seen:
        fix = "Correct the name in ci.requiredChecks or the branch's protection."
        return "fail", f"Required, but not seen lately: {verdict.names}. Seen: {names}.", fix
    fix = "Have CI report on a commit or a merge request. To merge without CI, set `ci: {required: false}`."
    return "fail", "No check has reported lately, and nothing merges without one.", fix


async def _webhook(tenant: Tenant, repo: str, admin: Credentials | None) -> Verdict:
    policy, secret = tenant.policy, tenant.credentials.webhook_secret
    slowly = f"tatara looks for news every {policy.sweep_seconds:g} s"
    try:
        async with setup_of(tenant, repo, admin) as setup:
            hooks = [hook for hook in await setup.webhooks() if hook.url.endswith(f"/webhooks/{policy.name}")]
    except Denied:
        if secret:
            return "warn", "Only an administrator may see it.", f"To check it, set {SETUP_TOKEN} to a token of theirs."
        hooks = []
    if not hooks:
        if not secret:
            return "ok", f"No secret is set, so {slowly}.", ""
        fix = f"Run `tatara webhook URL`, or unset {secret_source(tenant)}."
        return "fail", f"There is a secret but no webhook, so {slowly}.", fix
    hook = max(hooks, key=lambda hook: (hook.active, not hook.missing_events))
    if not secret:
        return (
            "fail",
            "There is a webhook but no secret, so it is refused.",
            f"Set {secret_source(tenant)} to its secret.",
        )
    if not hook.active:
        return "fail", "It is switched off.", "Switch it on in the repository's settings."
    if hook.missing_events:
        return "fail", f"It does not send {some(hook.missing_events, 10)}.", "Add those in the repository's settings."
    return "ok", hook.url, ""


def _spending(policy: Policy, repo: str) -> Iterator[Finding]:
    agent, budget = policy.agent(repo), policy.spec.budget
    if agent.runtime == "command":
        relayed = " Only what it sends to ANTHROPIC_BASE_URL counts." if _is_relayed(agent) else ""
        fix = "Have it report with POST /run/charge, or set a limit with its model's provider."
        yield Finding("warn", "spend", f"The command's own spend is not metered, and no budget stops it.{relayed}", fix)
    elif not _is_relayed(agent):
        found = "Requests are not metered: the agent has its own provider, so budgets count what it reports."
        yield Finding("warn", "spend", found, "Set a limit with that provider too.")
    else:
        yield Finding("ok", "spend", f"Metered: ${budget.per_task_usd:g} a Task, ${budget.per_day_usd:g} a day.")
    if policy.spec.max_concurrent_agents == 0:
        yield Finding("warn", "agents", "None will start.", "Raise maxConcurrentAgents from 0.")
