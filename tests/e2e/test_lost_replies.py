"""A call takes effect, and its reply never arrives."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from math import inf
from threading import Event

import pytest

from rules.facts import Ref
from tests.e2e.installation import eventually
from tests.e2e.team import name_of


def test_a_merge_request_closed_before_its_task_heard_of_it_is_not_opened_again(new_team, people, proxy):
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


QUESTION = {"action": "discuss", "reason": "Shall I?"}
OVER_MCP = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "submit_outcome", "arguments": QUESTION},
}


@pytest.mark.parametrize(("door", "call"), [("/agent/submit_outcome", QUESTION), ("/mcp", OVER_MCP)])
def test_a_comment_in_a_reply_that_was_lost_is_still_unread(new_team, people, proxy, door, call):
    team = new_team(people, proxy=proxy)
    run = team.run("implement", task := team.task_of(issue := people.open_issue()))
    people.comment(issue, "Stop. Do not do this.")
    eventually(lambda: remarks(team, task), "the Task has heard")

    reading, hung_up = Event(), Event()

    def hold_the_gates_read(forge_call):
        if forge_call.line.endswith(f"/issues/{issue.number}"):
            reading.set()
            hung_up.wait()

    proxy.admit = hold_the_gates_read
    headers = {"Authorization": f"Bearer {run.env['TATARA_TOKEN']}", "Content-Type": "application/json"}
    agent = HTTPConnection("127.0.0.1", team.tatara.port)
    agent.request("POST", door, json.dumps(call), headers | {"Accept": "application/json, text/event-stream"})
    reading.wait()
    agent.close()
    hung_up.set()
    eventually(lambda: "outcome" in updates(team, task), "the lost call is answered")

    again = run.call("submit_outcome", **QUESTION).json()
    assert [comment["body"] for comment in again["comments"]] == ["Stop. Do not do this."]
    run.finish(**QUESTION)


def remarks(team, task):
    return team.workflow(task, lambda handle: handle.query("context"))["task"]["issues"][0]["thread"]["remarks"]


def updates(team, task):
    events = team.workflow(task, lambda handle: handle.fetch_history()).events
    return [event.workflow_execution_update_accepted_event_attributes.accepted_request.input.name for event in events]
