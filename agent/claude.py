"""The `claude` runtime: Claude Code, with nothing loaded from a checkout or from an earlier run."""

import asyncio
import json
import os
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import claude_agent_sdk as sdk
from claude_agent_sdk.types import McpServerConfig

from agent.environment import uses_relay
from agent.errors import CannotStart, Outage
from agent.gateway import Gateway
from agent.transcript import Kind, Transcript
from crds.task import Spend
from rules.brief import Brief, McpEndpoint
from rules.runs import Charge

REMINDER = (
    "You stopped without an accepted outcome, and nobody reads your replies here. "
    "Finish the assignment, then call submit_outcome. If you cannot finish, use it to say why."
)
HANDOFF = (
    "This run's time is up, and a new run will take over with none of your memory. Start nothing new. "
    "Call task_note now, with kind handoff: what is done, what is left, and what you learned. Then stop."
)
DEFAULTS = {
    "ENABLE_TOOL_SEARCH": "false",  # Lists tatara's tools at once.
    "CLAUDE_CODE_MAX_RETRIES": "6",  # About half a minute. The Task waits out anything longer, without holding a run.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
}
NEED_A_PERSON = ["AskUserQuestion", "EnterPlanMode", "ExitPlanMode"]
MAX_MESSAGE_BYTES = 64 * 2**20
SPEND_FIELDS = {
    "usd": "costUSD",
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_tokens": "cacheReadInputTokens",
    "cache_write_tokens": "cacheCreationInputTokens",
}


class Claude:
    def __init__(self, brief: Brief, env: Mapping[str, str], gateway: Gateway, transcript: Transcript) -> None:
        self._brief, self._env, self._gateway, self._transcript = brief, env, gateway, transcript
        self._stderr: deque[str] = deque(maxlen=3)
        self._charged: dict[str, Mapping[str, Any]] = {}
        self._started = False

    async def run(self, prompt: str) -> str:
        """Returns how it ended, in words."""
        os.environ.clear()  # The SDK hands on all of ours, and in a pod that is the image's too.
        with tempfile.TemporaryDirectory(prefix="claude-", ignore_cleanup_errors=True) as config:
            try:
                async with sdk.ClaudeSDKClient(self._options(config)) as client:
                    detail = await self._converse(client, prompt)
            except sdk.ClaudeSDKError as error:
                detail = f"Claude Code failed: {' '.join(self._stderr) or error}"
                if not self._started:
                    raise CannotStart(detail) from error
        return detail

    def _options(self, config: str) -> sdk.ClaudeAgentOptions:
        env = {**DEFAULTS, **self._env, "CLAUDE_CONFIG_DIR": config}
        own = McpEndpoint(url=f"{self._gateway.url}/mcp", token=self._gateway.token)
        servers: dict[str, McpServerConfig] = {}
        for index, (name, server) in enumerate({**self._brief.mcp_servers, "tatara": own}.items()):
            # These settings go on a command line, so they only name the variable, and Claude Code expands it.
            variable = f"TATARA_MCP_{index}"
            env[variable] = server.token or ""
            headers = {"Authorization": f"Bearer ${{{variable}}}"} if server.token else {}
            servers[name] = {"type": "http", "url": server.url, "headers": headers}
        return sdk.ClaudeAgentOptions(
            system_prompt={"type": "preset", "preset": "claude_code"},
            model=self._brief.model,
            effort=self._brief.effort,
            env=env,
            setting_sources=[],
            mcp_servers=servers,
            strict_mcp_config=True,
            verbatim_prompts=True,
            permission_mode="default",
            can_use_tool=_allow,
            disallowed_tools=NEED_A_PERSON,
            hooks={"PostToolUse": [sdk.HookMatcher("mcp__tatara__submit_outcome", [self._stop_if_over])]},
            wait_for_background_agents=True,
            max_buffer_size=MAX_MESSAGE_BYTES,
            stderr=self._stderr.append,
        )

    async def _stop_if_over(self, *_: object) -> sdk.HookJSONOutput:
        """An accepted outcome ends the run, so the model is not asked again."""
        return {"continue_": await self._gateway.alive()}

    async def _converse(self, client: sdk.ClaudeSDKClient, prompt: str) -> str:
        await self._await_tools(client)
        for message in (prompt, REMINDER):
            seconds = (self._brief.handoff_at - datetime.now(UTC)).total_seconds()
            result = await self._turn(client, message, max(seconds, 0))
            if not await self._gateway.alive():
                return "Claude finished"
            if result is None:
                await self._turn(client, HANDOFF)
                return "Claude was asked for a handoff note"
            if result.is_error:
                return _failure(result)
        return "Claude stopped twice without an outcome"

    async def _await_tools(self, client: sdk.ClaudeSDKClient) -> None:
        """Without tatara's tools, Claude Code would work, and spend, with no way to report."""
        for pause in (0.5, 2, None):
            while (status := await _tools_status(client)) == "pending":  # noqa: ASYNC110 (the SDK has no event for it)
                await asyncio.sleep(0.02)
            if status == "connected":
                return
            if pause is None or not await self._gateway.alive():
                raise CannotStart(f"Claude Code could not connect to tatara's tools: {status}")
            await asyncio.sleep(pause)
            # The SDK raises a bare Exception when this fails; the status says the same.
            await asyncio.gather(client.reconnect_mcp_server("tatara"), return_exceptions=True)

    async def _turn(
        self, client: sdk.ClaudeSDKClient, message: str, seconds: float | None = None
    ) -> sdk.ResultMessage | None:
        """None if time ran out. Claude is interrupted rather than killed, so that it still reports its cost."""
        await client.query(message)
        listening = asyncio.create_task(self._listen(client))
        try:
            await asyncio.wait([listening], timeout=seconds)
        finally:
            interrupted = not listening.done()
            while not listening.done():  # An interrupt that overtakes the message stops nothing.
                await client.interrupt()
                await asyncio.wait([listening], timeout=1)
        result = listening.result()
        return None if interrupted else result

    async def _listen(self, client: sdk.ClaudeSDKClient) -> sdk.ResultMessage:
        result = None
        async for message in client.receive_response():
            self._started = True
            self._transcript.touch()
            for kind, text in _entries(message):
                await self._transcript.add(kind, text)
            if isinstance(message, sdk.ResultMessage):
                result = message
                if not uses_relay(self._brief.runtime, self._brief.env):
                    await self._charge(message.model_usage or {})
        if result is None:
            raise sdk.ClaudeSDKError("it ended in the middle of a turn")
        return result

    async def _charge(self, totals: Mapping[str, Mapping[str, Any]]) -> None:
        """Claude Code reports running totals, and the gateway adds up what it is sent."""
        for model, total in totals.items():
            before, self._charged[model] = self._charged.get(model, {}), total
            spend = Spend(**{ours: total[theirs] - before.get(theirs, 0) for ours, theirs in SPEND_FIELDS.items()})
            await self._gateway.charge(Charge(model=model, spend=spend).model_dump_json().encode())


async def _allow(*_: object) -> sdk.PermissionResultAllow:
    """The sandbox and the gateway are the boundary. `bypassPermissions` would say the same, but refuses root."""
    return sdk.PermissionResultAllow()


async def _tools_status(client: sdk.ClaudeSDKClient) -> str:
    servers = (await client.get_mcp_status())["mcpServers"]
    return next((server.get("error", server["status"]) for server in servers if server["name"] == "tatara"), "absent")


def _failure(result: sdk.ResultMessage) -> str:
    status, detail = result.api_error_status, result.result or " ".join(result.errors or [result.subtype])
    if status in (401, 403, 404):  # A wrong key, or a model that does not exist.
        raise CannotStart(detail)
    if status in (408, 429) or (status or 0) >= 500 or (status is None and result.terminal_reason == "api_error"):
        raise Outage(detail)
    return detail


def _entries(message: sdk.Message) -> Iterator[tuple[Kind, str]]:
    if isinstance(message, sdk.AssistantMessage | sdk.UserMessage):
        for block in message.content:
            if isinstance(block, sdk.TextBlock):
                yield "text", block.text
            elif isinstance(block, sdk.ToolUseBlock):
                yield "tool", f"{block.name} {json.dumps(block.input, ensure_ascii=False)}"
            elif isinstance(block, sdk.ToolResultBlock):
                parts = block.content if isinstance(block.content, list) else [{"text": block.content or ""}]
                yield "result", "\n".join(part.get("text", f"[{part.get('type')}]") for part in parts)
