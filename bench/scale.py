"""Many Tasks, long threads and bursts: `python -m bench.scale [NAME] [SIZE]`."""

import asyncio
import hmac
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from subprocess import DEVNULL
from typing import Annotated, Literal

import httpx
import typer
from temporalio.client import Client

from bench.rig import running
from tests.e2e.installation import TATARA, eventually
from tests.e2e.team import WEBHOOK_SECRET, name_of

AT_ONCE = 16


def in_parallel(action, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(action, items))


def open_parked(people, count):
    label = people.api("POST", "/labels", name="tatara-parked", color="6e7781")["id"]
    return in_parallel(lambda _: people.api("POST", "/issues", title="Later", labels=[label])["number"], range(count))


def switch_webhooks(people, active):
    for hook in people.api("GET", "/hooks"):
        people.api("PATCH", f"/hooks/{hook['id']}", active=active, events=hook["events"])


def counted(rig, query):
    async def count():
        return (await (await Client.connect(rig.tatara.temporal)).count_workflows(query)).count

    return asyncio.run(count())


def await_tasks(rig, team, count, *clauses):
    query = " AND ".join([f"TataraProject = '{team.name}'", "ExecutionStatus = 'Running'", *clauses])
    eventually(lambda: time.sleep(1 + count / 2000) or counted(rig, query) >= count, f"{count} Tasks", seconds=3600)


def calls_in(rig, team, seconds):
    before = rig.forge_calls(team)
    time.sleep(seconds)
    return rig.forge_calls(team) - before


async def per_second(send, count):
    async def sender(share):
        for index in range(share, count, AT_ONCE):
            await send(index)

    began = time.perf_counter()
    await asyncio.gather(*map(sender, range(AT_ONCE)))
    return count / (time.perf_counter() - began)


def webhooks(rig, size=600):
    """Signed webhooks for 50 parked Tasks, against the same signals sent to the same Tasks with the bare SDK."""
    team = rig.team()
    repo, numbers = name_of(team.people), open_parked(team.people, 50)
    await_tasks(rig, team, len(numbers), "TataraParkReason = 'backlog-sweep'")
    about = {"action": "edited", "repository": team.people.api("GET", ""), "sender": {"login": "maintainer", "id": 1}}
    bodies = [json.dumps(about | {"issue": team.people.api("GET", f"/issues/{n}")}).encode() for n in numbers]

    async def measure():
        temporal = await Client.connect(rig.tatara.temporal)
        clients = [httpx.AsyncClient(base_url=rig.tatara.url, trust_env=False, verify=False) for _ in range(AT_ONCE)]

        async def hook(index):
            body = bodies[index % len(bodies)]
            signature = hmac.new(WEBHOOK_SECRET.encode(), body, "sha256").hexdigest()
            headers = {"X-Gitea-Event": "issues", "X-Gitea-Signature": signature}
            reply = await clients[index % AT_ONCE].post(f"/webhooks/{team.name}", content=body, headers=headers)
            assert reply.json() == {"events": 1}

        async def signal(index):
            number = numbers[index % len(numbers)]
            hint = {"repo": repo, "ref": {"repo": repo, "number": number}}
            await temporal.get_workflow_handle(f"{repo}-issue-{number}").signal("forge_event", hint)

        rates = {hook: [], signal: []}
        for send in [hook, signal] * 3:
            rates[send].append(await per_second(send, size))
            await asyncio.sleep(3)
        return median(rates[hook]), median(rates[signal])

    ours, bare = asyncio.run(measure())
    print(f"Webhooks accepted: {ours:.0f}/s against {bare:.0f} bare signals/s, {ours / bare:.0%} (target 80%)")


def wake(rig, team, number):
    began = time.perf_counter()
    team.people.api("POST", f"/issues/{number}/comments", body="Now, please.", by="writer")
    task = f"{name_of(team.people)}-issue-{number}"
    started, _ = rig.when(task, "started")
    team.wait(task, parkReason="awaiting-human")
    return started - began


def parked(rig, size=10_000):
    few, many = (rig.team(project={"scm": {"sweepSeconds": 10}}) for _ in range(2))
    numbers = open_parked(few.people, 10)
    await_tasks(rig, few, 10)
    among_few = median(wake(rig, few, number) for number in numbers[:6])
    switch_webhooks(many.people, active=False)  # The sweep finds them, as it does a backlog.
    began, numbers = time.perf_counter(), open_parked(many.people, size)
    await_tasks(rig, many, size, "TataraParkReason = 'backlog-sweep'")
    switch_webhooks(many.people, active=True)
    print(f"{size} parked Tasks: started in {time.perf_counter() - began:.0f} s")
    eventually(lambda: calls_in(rig, many, 11) <= 2, "the sweep has passed the last new issue", seconds=900)
    print(f"  forge calls in three sweeps' time: {calls_in(rig, many, 30):.0f}")
    print(f"  gateway and worker: {rig.megabytes:.0f} MB (target 400)")
    among_many = median(wake(rig, many, number) for number in numbers[:6])
    print(f"  waking one: {among_many:.2f} s against {among_few:.2f} s among 10, {among_many / among_few:.2f} times")
    began = time.perf_counter()
    subprocess.run(
        [TATARA, "tasks"], env=rig.tatara.env | {"TATARA_GATEWAY_URL": rig.tatara.url}, check=True, stdout=DEVNULL
    )
    print(f"  `tatara tasks`: {time.perf_counter() - began:.2f} s")


def burst(rig, size=1000):
    """The agents never finish, so the limit shows in how many have started. The sweep has each issue read once more."""
    for count in (size // 10, size):
        team = rig.team(project={"agent": {"command": ["sleep", "3600"]}, "scm": {"sweepSeconds": 10}})
        began, cpu = time.perf_counter(), sum(rig.process.cpu_times()[:2])
        in_parallel(lambda _, people=team.people: people.open_issue(), range(count))
        await_tasks(rig, team, count)
        queued = f'tatara_queue_runs{{project="{team.name}",status="waiting"}} {count - 3}.0'
        eventually(lambda line=queued: time.sleep(1) or line in rig.tatara.http.get("/metrics").text, queued, 900)
        seconds = time.perf_counter() - began
        time.sleep(15)  # The last sweep, and the reads that it causes.
        each = f"{(sum(rig.process.cpu_times()[:2]) - cpu) / count * 1000:.0f} ms of CPU and "
        each += f"{rig.forge_calls(team) / count:.1f} forge calls each"
        started = counted(rig, f"TataraProject = '{team.name}' AND TataraState = 'refined'")
        print(f"{count} issues at once: {seconds:.0f} s, {each}, {started} runs")


def state_kilobytes(team, task):
    return len(json.dumps(team.workflow(task, lambda handle: handle.query("context"))["task"])) / 1000


def thread(rig, size=2000):
    team = rig.team()
    for count, number in zip((10, size // 10, size), open_parked(team.people, 3), strict=True):
        task = f"{name_of(team.people)}-issue-{number}"
        team.wait(task, parkReason="backlog-sweep")
        rig.tatara.http.post(f"/api/tasks/{task}/park")
        for _ in range(count):
            team.people.api("POST", f"/issues/{number}/comments", body="Some words. " * 40, by="writer")
        time.sleep(3)
        began = time.perf_counter()
        rig.tatara.http.post(f"/api/tasks/{task}/unpark")
        seconds = rig.when(task, "started")[0] - began
        team.wait(task, parkReason="awaiting-human")
        kilobytes = state_kilobytes(team, task)
        print(f"{count} comments: agent started in {seconds:.2f} s; state {kilobytes:.1f} KB; {rig.megabytes:.0f} MB")


def rounds(rig, size=500):
    """A maintainer asks for one review after another. Each adds a comment and a review to the thread."""
    team = rig.team(project={"clocks": {"residencySeconds": 86_400}})
    team.people.push("theirs", {"theirs.txt": "1"}, by="writer")
    mr = team.people.open_merge_request("theirs", by="writer")
    task, seconds, longest = team.task_of(mr), [], 0
    for count in range(1, size + 1):
        began = time.perf_counter()
        rig.when(task, "reviewed")
        seconds.append(time.perf_counter() - began)
        longest = max(longest, team.describe(task).history_length)
        if count in (size // 50, size // 10, size):
            figures = f"history at most {longest} events; state {state_kilobytes(team, task):.1f} KB"
            print(f"Round {count}: {median(seconds[-5:]):.2f} s; {figures}; {rig.megabytes:.0f} MB")
        team.people.comment(mr, "Once more, please.")


def repositories(rig, size=100):
    for count in (size // 10, size):
        repos = in_parallel(lambda _: rig.site.new_repo(), range(count))
        team = rig.team(*repos, project={"scm": {"sweepSeconds": 10}})
        first, second = open_parked(team.people, 2)
        await_tasks(rig, team, 2)
        wake(rig, team, first)
        seconds = wake(rig, team, second)
        print(f"{count} repositories: agent started in {seconds:.2f} s; {rig.megabytes:.0f} MB")


MEASURES = {measure.__name__: measure for measure in (webhooks, parked, burst, thread, rounds, repositories)}


def main(
    name: Annotated[Literal[*MEASURES] | None, typer.Argument()] = None,
    size: Annotated[int | None, typer.Argument(min=10)] = None,
):
    for measure in [MEASURES[name]] if name else MEASURES.values():
        with running() as rig:
            measure(rig, size) if size else measure(rig)


if __name__ == "__main__":
    typer.run(main)
