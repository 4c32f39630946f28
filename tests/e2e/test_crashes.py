"""A power cut, with a Task in every state that is not an end."""

from datetime import UTC, datetime, timedelta

from tests.e2e.installation import eventually
from tests.e2e.proxy import DROP
from tests.e2e.team import name_of

CARRIES_ON_WITHIN = timedelta(seconds=30)


def test_after_everything_is_killed_each_task_carries_on(new_team, new_installation, people, proxy):
    tatara = new_installation()
    roomy = {"maxConcurrentAgents": 4, "maxOpenTasks": 10}
    deploys = {"deploy": {"mode": "checks", "checks": ["deploy"]}}
    team = new_team(people, installation=tatara, proxy=proxy, project=roomy, repository=deploys)

    _, deploying, mr, sha = team.reviewed()
    people.set_status(sha)
    team.wait(deploying, state="deployed")
    deploy = team.forge("merge_request", mr.number).merge_commit
    people.set_status(deploy, "failure", "deploy")
    team.wait(deploying, parkReason="deploy-blocked")  # Its next poll is minutes away.
    _, merging, _, awaited = team.reviewed()
    asked_issue, parked, _ = team.asked()
    _, reviewing, _, _ = team.submitted()
    team.run("review", reviewing)
    _, writing, writer = team.approved()
    (writer.cwd / name_of(people) / "draft.txt").write_text("Not committed yet.")
    planning_issue = people.open_issue()
    planner = team.run("implement", team.task_of(planning_issue))

    # The forge has taken this comment, and tatara dies before it hears so.
    unrecorded = proxy.fail(r"POST .*/comments", DROP, took_effect=True, containing="Shall I?", hang=600)
    team.reconfigure({"maxConcurrentAgents": 0})
    queued = team.task_of(people.open_issue())
    team.wait(queued, state="new", waitingFor=lambda words: "maxConcurrentAgents is 0" in words)
    planner.finish(action="discuss", reason="Shall I?")
    eventually(lambda: unrecorded.hits and team.said(planning_issue))
    tatara.kill()

    people.comment(asked_issue, "Go ahead.")
    people.comment(planning_issue, "Yes.")
    people.set_status(awaited)
    people.set_status(deploy, name="deploy")
    unheard_of = team.task_of(people.open_issue())
    team.configure({"maxConcurrentAgents": 10})
    tatara.start()
    back = datetime.now(UTC)

    team.wait(deploying, state="done", stateReason="delivered")
    team.wait(merging, state="deployed")
    assert "Go ahead." in team.run("implement", parked).prompt
    assert (team.run("implement", writing).cwd / name_of(people) / "draft.txt").read_text() == "Not committed yet."
    team.run("review", reviewing)
    for task in (planner.task, queued, unheard_of):
        team.run("implement", task)
    tasks = [team.status(each["metadata"]["name"]) for each in team.tasks()]
    assert len(tasks) == 8
    assert max(datetime.fromisoformat(task["timeline"][-1]["at"]) for task in tasks) < back + CARRIES_ON_WITHIN
    assert not any("no-outcome" in moment["text"] for task in tasks for moment in task["timeline"])
    eventually(lambda: len(team.describe(planner.task).raw_description.pending_activities) == 1, "only its run is left")
    assert len(team.said(planning_issue)) == 1
