from types import SimpleNamespace

from activities.reading import read
from forges.errors import Gone
from rules.task.sightings import Look
from tests.forges.people import BOT


async def test_checks_that_cannot_be_found_leave_no_green_standing(people, monkeypatch):
    sha = people.push("topic", {"file": "text"})
    ref = people.open_merge_request("topic")
    people.set_status(sha)

    async def gone(*_):
        raise Gone("no such commit")

    async with people.setup(by=BOT) as setup:
        scope = SimpleNamespace(forge=lambda _: setup.forge, policy=people.tenant().policy)
        [before] = await read(scope, [Look(ref=ref, thread=False, ci=True)])
        monkeypatch.setattr(setup.forge, "checks", gone)
        [after] = await read(scope, [Look(ref=ref, thread=False, ci=True)])
    assert (before.ci.state, after.ci.state, after.item.state) == ("green", "pending", "open")
