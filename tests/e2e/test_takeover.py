"""Other people's merge requests: reviewed, taken over, or adopted from a dependency engine."""

import pytest

from tests.e2e.installation import eventually
from tests.e2e.team import name_of
from tests.forges.people import OUTSIDER, WRITER
from tests.forges.support import NO_HURRY

ADOPTING = {"upgradePolicy": {"adoptBranchPrefix": "renovate/", "upgradeEngineLogins": [WRITER]}}


def request(mr, people, comment):
    return {"repo": name_of(people), "number": mr.number, "comment_external_id": comment}


def told(team, mr, words):
    return sum(words in said for said in team.said(mr))


def heard(team, task, sha):
    return team.wait(task, mergeRequests=lambda mrs: mrs[0]["headSha"] == sha)


def test_a_forks_main_is_reviewed_for_some_rounds_and_never_written_to(new_team):
    team = new_team(project={"agent": {"maxHumanReviewRounds": 2}})
    people, fork = team.people, team.people.fork()
    first = fork.push("main", {"idea.txt": "one\n"}, by=OUTSIDER)
    mr = people.open_merge_request("main", by=OUTSIDER, fork=fork)
    task = team.task_of(mr)

    run = team.run("review", task)
    assert run.git(people, "rev-parse", "HEAD") == first
    assert run.git(people, "diff", "--name-only", "origin/main...HEAD") == "idea.txt"
    run.commit(people)
    assert "does not push" in run.git(people, "push", "origin", "HEAD:refs/heads/main", check=False).stderr
    assert run.refused("mr_write", action="open", repo=name_of(people), title="Mine") == (403, "action-not-allowed")
    assert run.verdict("request_changes").is_success
    team.wait(task, state="awaiting-review", parkReason="awaiting-human")

    second = fork.push("main", {"idea.txt": "two\n"}, by=OUTSIDER)
    people.set_status(second)
    run = team.run("review", task)
    assert run.git(people, "rev-parse", "HEAD") == second
    assert run.verdict().is_success
    eventually(lambda: told(team, mr, f"**Approved** at {second}"))

    people.comment(mr, "Once more, please.", by=OUTSIDER)
    third = fork.push("main", {"idea.txt": "three\n"}, by=OUTSIDER)
    status = heard(team, task, third)
    assert (status["parkReason"], status["runs"]) == ("awaiting-human", 2)
    assert "maintainer" in status["waitingFor"]

    comment = people.comment(mr, "Take this over and land it.")
    run = team.run("review", task)
    assert run.refused("mr_takeover_request", **request(mr, people, comment)) == (409, "cannot-take-over")
    people.set_status(third)
    assert run.verdict().is_success
    team.wait(task, state="awaiting-review", parkReason="awaiting-human", runs=3)
    assert team.forge("file", "idea.txt") is None

    eventually(
        lambda: team.forge("merge", mr.number, third, None, NO_HURRY).outcome == "merged", "Gitea lets it be merged"
    )
    people.comment(mr, "Thank you.")
    team.wait(task, state="done", stateReason="mr-merged-externally")


@pytest.mark.parametrize("provider", ["gitea", "github", "gitlab"])
def test_a_branch_is_taken_over_taken_back_by_a_push_and_taken_over_again(team):
    people = team.people
    people.push("feature", {"idea.txt": "half\n"}, by=WRITER)
    mr = people.open_merge_request("feature", by=WRITER)
    review, task = team.task_of(mr), f"{name_of(people)}-takeover-{mr.number}"

    run = team.run("review", review)
    plea, first = people.comment(mr, "Please take over.", by=WRITER), people.comment(mr, "Finish this, tatara.")
    assert run.refused("mr_takeover_request", **request(mr, people, plea)) == (403, "citation-not-maintainer")
    assert team.said(mr) == []
    assert run.ok("mr_takeover_request", **request(mr, people, first))["granted"]
    run.exit()
    team.wait(review, state="rejected", stateReason="mr-taken-over")

    run = team.run("implement", task)
    assert run.branch == "feature" and "Finish this, tatara." in run.prompt
    run.push(people, {"idea.txt": "most\n"})
    eventually(lambda: told(team, mr, "To take the branch back, push to it."))
    theirs = people.push("feature", {"mine.txt": "mine\n"}, start="feature", by=WRITER)
    assert heard(team, task, theirs)["mergeRequests"][0]["ownership"] == "external"
    assert run.call("task_get").status_code == 401

    run = team.run("review", task)
    assert run.refused("mr_takeover_request", **request(mr, people, first)) == (403, "evidence-replayed")
    assert run.verdict("request_changes").is_success
    team.wait(task, state="awaiting-review", parkReason="ownership-lost")

    second = people.comment(mr, "Yours again, tatara.")
    run = team.run("review", task)
    assert run.ok("mr_takeover_request", **request(mr, people, second))["granted"]
    run.exit()
    run = team.run("implement", task)
    assert run.git(people, "rev-parse", "HEAD") == theirs
    people.set_status(run.push(people, {"idea.txt": "whole\n"}))
    run.submit(body="Finished.")
    assert team.run("review", task).verdict().is_success

    team.wait(task, state="done", stateReason="delivered")
    assert [team.forge("file", name) for name in ("idea.txt", "mine.txt")] == ["whole\n", "mine\n"]
    assert team.forge("merge_request", mr.number).title == "A change"
    assert (told(team, mr, "Taking this over"), told(team, mr, "Someone else has pushed")) == (2, 1)


def test_a_persons_push_after_a_takeover_still_merges_once_it_is_approved(team):
    people = team.people
    people.push("feature", {"idea.txt": "half\n"}, by=WRITER)
    mr = people.open_merge_request("feature", by=WRITER)
    run, task = team.run("review"), f"{name_of(people)}-takeover-{mr.number}"
    run.ok("mr_takeover_request", **request(mr, people, people.comment(mr, "Land this, tatara.")))
    run.exit()
    team.run("implement", task)

    people.set_status(people.push("feature", {"idea.txt": "whole\n"}, start="feature", by=WRITER))
    assert team.run("review", task).verdict().is_success
    team.wait(task, state="done", stateReason="delivered")
    assert team.forge("file", "idea.txt") == "whole\n"


def bump(team, branch="renovate/left-pad"):
    sha = team.people.push(branch, {"lock.txt": "left-pad 2\n"}, by=WRITER)
    mr = team.people.open_merge_request(branch, by=WRITER)
    return mr, team.task_of(mr), sha


def test_an_adopted_upgrade_is_declined_renewed_by_its_engine_mended_and_merged(new_team):
    team = new_team(project=ADOPTING)
    people, (mr, task, _) = team.people, bump(team)
    assert team.run("review", task).verdict("request_changes").is_success
    team.run("upgrade", task).finish(action="declined", decline_reason="Version 2 loses data.")
    team.wait(task, parkReason="implement-declined")
    eventually(lambda: told(team, mr, "Version 2 loses data."))

    renewed = people.push("renovate/left-pad", {"lock.txt": "left-pad 2.1\n"}, start="renovate/left-pad", by=WRITER)
    run = team.run("review", task)
    assert run.git(people, "rev-parse", "HEAD") == renewed
    assert run.verdict("request_changes").is_success
    run = team.run("upgrade", task)
    assert (run.branch, run.git(people, "rev-parse", "HEAD")) == ("renovate/left-pad", renewed)
    people.set_status(run.push(people, {"code.txt": "adapted\n"}))
    run.submit()
    assert team.run("review", task).verdict().is_success

    team.wait(task, state="done", stateReason="delivered")
    assert [team.forge("file", name) for name in ("lock.txt", "code.txt")] == ["left-pad 2.1\n", "adapted\n"]
    assert not told(team, mr, "Someone else has pushed")


def test_an_approved_upgrade_merges_unless_a_person_has_pushed_to_it(new_team, site):
    people = site.new_repo()
    people.push("renovate/old", {"old.txt": "2\n"}, by=WRITER)
    old = people.open_merge_request("renovate/old", by=WRITER)
    team = new_team(people, project=ADOPTING)
    _, task, sha = bump(team)
    people.set_status(sha)
    assert team.run("review", task).verdict().is_success
    assert team.wait(task, state="done", stateReason="delivered")["runs"] == 1

    mr, task, _ = bump(team, "renovate/right-pad")
    team.run("review", task)
    people.push("renovate/right-pad", {"mine.txt": "mine\n"}, start="renovate/right-pad")
    eventually(lambda: told(team, mr, "only a person can merge this"))
    renewed = people.push("renovate/right-pad", {"lock.txt": "3\n"}, start="renovate/right-pad", by=WRITER)
    people.set_status(renewed)
    heard(team, task, renewed)
    run = team.run("review", task)
    if run.git(people, "rev-parse", "HEAD") != renewed:
        assert run.verdict().json()["reason"] == "head-moved"
        run = team.run("review", task)
    assert "mr_takeover_request" not in run.prompt
    assert run.verdict().is_success
    team.wait(task, state="awaiting-review", parkReason="ownership-lost")
    assert team.forge("merge_request", mr.number).state == "open"

    # The first that tatara hears of this one is a person's push.
    people.push("renovate/old", {"mine.txt": "mine\n"}, start="renovate/old")
    assert team.run("review", team.task_of(old)).bundle.get("kind") == "review"
