import asyncio
import secrets
from datetime import UTC, datetime

from prometheus_client import REGISTRY

from rules.facts import Mergeability
from tests.forges.people import NAME

NO_HURRY = datetime.max.replace(tzinfo=UTC)


def unique(stem):
    return f"{stem}-{secrets.token_hex(3)}"


async def until(read, holds=bool):
    async with asyncio.timeout(60):
        while not holds(value := await read()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return value


async def clock_passes(forge, moment):
    """For forges that keep whole seconds."""
    await until(lambda: forge.changes(datetime.now(UTC)), lambda changes: changes.now > moment)


async def propose(people, forge, files=None, base="main"):
    """A merge request of the bot's."""
    branch = unique("tatara/topic")
    people.push(branch, files or {unique("file"): "one\ntwo\n"}, start=base)
    return await forge.open_merge_request(branch, base, "Add a file", "It was missing.")


async def checked(forge, mr):
    return await until(
        lambda: forge.merge_request(mr.ref.number), lambda mr: mr.mergeability is not Mergeability.UNKNOWN
    )


async def merged(forge, mr, method=None):
    """The forge's answer, once it has one."""
    return await until(
        lambda: forge.merge(mr.ref.number, mr.head_sha, method, NO_HURRY), lambda result: result.outcome != "try-later"
    )


async def results(forge, sha, number=None):
    return {
        check.name: check.result for check in sorted(await forge.checks(sha, number), key=lambda check: check.serial)
    }


def calls(status=None):
    samples = [sample for metric in REGISTRY.collect() for sample in metric.samples]
    counted = [s for s in samples if s.name == "tatara_forge_requests_total" and s.labels["project"] == NAME]
    return sum(sample.value for sample in counted if status in (None, sample.labels["status"]))
