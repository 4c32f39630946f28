"""People see a merge request as soon as the forge has it. Its Task may hear of it much later."""

from concurrent.futures import ThreadPoolExecutor
from math import inf

from rules.facts import Ref
from tests.e2e.installation import eventually
from tests.e2e.team import name_of


def test_closing_it_meanwhile_stops_the_task_and_no_second_one_is_opened(new_team, people, proxy):
    team, repo = new_team(people, proxy=proxy), name_of(people)
    _, task, run = team.approved()
    run.push(people)
    lost = proxy.fail(r"POST .*/pulls$", 502, took_effect=True, hang=0.5)
    with ThreadPoolExecutor() as agent:
        for _ in range(2):
            agent.submit(run.call, "mr_write", action="open", repo=repo, title="Add a greeting")
        eventually(lambda: lost.hits)
        outage = proxy.fail(r"GET .*/pulls$", 502, times=inf)
        number = eventually(lambda: people.api("GET", "/pulls"))[0]["number"]
        people.set_open(Ref(repo=repo, number=number, is_mr=True), False)
        outage.mend()
    team.wait(task, state="rejected", stateReason="mr-closed-externally")
    eventually(lambda: team.is_idle(task))
    assert len(people.api("GET", "/pulls?state=all")) == 1
