"""One delivery at a time, against the floor: `python -m bench.delivery [ROUNDS]`. The two take turns."""

import time
from statistics import median
from typing import Annotated

import typer

from bench.floor import Floor
from bench.rig import compare, running


def deliver(rig, team, slow_ci):
    """With `slow_ci`, the check turns green only once the Task is waiting for it."""
    people, opened = team.people, time.perf_counter()
    issue = people.open_issue()
    task = team.task_of(issue)
    rig.when(task, "started")
    rig.when(task, "asked")
    if slow_ci:
        team.wait(task, parkReason="awaiting-human", timeline=lambda moments: "ended" in moments[-1]["text"])
    people.comment(issue, "Yes.")
    commented = time.perf_counter()
    started, _ = rig.when(task, "started")
    _, sha = rig.when(task, "pushed")
    rig.when(task, "reviewed")
    if slow_ci:
        team.wait(task, state="merged")
        time.sleep(1)
    people.set_status(sha)
    green = time.perf_counter()
    merged, _ = rig.when(task, "merged")
    team.wait(task, state="done")
    return merged - opened, started - commented, merged - green


def main(rounds: Annotated[int, typer.Argument(min=2)] = 10):
    with running() as rig:
        team, floor = rig.team(), Floor(rig)
        deliver(rig, team, slow_ci=False), floor.deliver()  # Caches fill, and labels are made.
        whole, steps, bare, calls, cpu = [], [], [], [], []
        for _ in range(rounds):
            before = rig.forge_calls(team), sum(rig.process.cpu_times()[:2])
            whole.append(deliver(rig, team, slow_ci=False))
            cpu.append(sum(rig.process.cpu_times()[:2]) - before[1])
            time.sleep(1)  # The last status edit.
            calls.append(rig.forge_calls(team) - before[0])
            bare.append(floor.deliver())
            steps.append(deliver(rig, team, slow_ci=True))
            time.sleep(1)
        compare("Issue opened to merged", [each[0] for each in whole], [each[0] for each in bare], 1.5)
        compare("Comment to agent started", [each[1] for each in steps], [each[1] for each in bare], 5)
        compare("CI green to merged", [each[2] for each in steps], [each[2] for each in bare], 1.5)
        print(f"Forge API calls for one delivery: {median(calls):.0f} (target 50)")
        print(f"CPU time of gateway and worker for one delivery: {median(cpu):.2f} s")


if __name__ == "__main__":
    typer.run(main)
