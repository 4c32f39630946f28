"""Sends what happens in a run to the gateway, in batches. Each batch also shows that the run is active."""

import asyncio
import json
from contextlib import suppress
from typing import Literal, Self

from agent.errors import Outage, RunOver
from agent.gateway import Gateway

Kind = Literal["text", "tool", "result", "output", "notice"]

MAX_BATCH_BYTES = 1_000_000
MAX_ENTRY_CHARACTERS = 80_000  # JSON spends at most 12 bytes on a character, so any entry fits in a batch.
BATCH_SECONDS = 0.25
FLUSH_SECONDS = 3


class Transcript:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._batch = bytearray()
        self._active, self._urgent, self._taken = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._closing = False

    async def __aenter__(self) -> Self:
        self._sender = asyncio.create_task(self._send())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self._active.set()
        self._urgent.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._sender, FLUSH_SECONDS)

    def touch(self) -> None:
        """Reports activity that has no text yet."""
        self._active.set()

    async def add(self, kind: Kind, text: str) -> None:
        """Waits while a full batch is unsent, so a flood of output slows its writer instead of filling memory."""
        if len(text) > MAX_ENTRY_CHARACTERS:
            text = text[:MAX_ENTRY_CHARACTERS] + " [cut]"
        line = json.dumps({"kind": kind, "text": text.encode(errors="replace").decode()}).encode() + b"\n"
        while len(self._batch) + len(line) > MAX_BATCH_BYTES:
            self._taken.clear()
            self._urgent.set()
            await self._taken.wait()
        self._batch += line
        self.touch()

    async def _send(self) -> None:
        while self._batch or not self._closing:
            await self._active.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._urgent.wait(), 0 if self._closing else BATCH_SECONDS)
            batch, self._batch = bytes(self._batch), bytearray()
            self._active.clear()
            self._urgent.clear()
            self._taken.set()
            if batch or not self._closing:
                with suppress(Outage, RunOver):
                    await self._gateway.record(batch)
