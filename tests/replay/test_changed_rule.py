"""A release that changes a rule, installed under a Task that is waiting."""

STRICTER_RELEASE = """
from rules.gates import approval

approval.judge = lambda *_: approval.Refused(fault=approval.Fault.CITATION_NOT_MAINTAINER)
"""


def test_a_changed_rule_governs_new_decisions_and_leaves_past_ones(new_team, new_installation, tmp_path):
    tatara = new_installation()
    team = new_team(installation=tatara)
    issue, task, run = team.approved()
    run.finish(action="discuss", reason="Which greeting?")
    before = team.wait(task, state="under-implementation", parkReason="awaiting-human")

    tatara.stop()
    (tmp_path / "sitecustomize.py").write_text(STRICTER_RELEASE)
    tatara.env["PYTHONPATH"] = str(tmp_path)
    tatara.start()

    other = team.people.open_issue()
    run = team.run("implement", team.task_of(other))
    plan, comment = run.plan(), team.people.comment(other, "Yes, go ahead.")
    run.ok("task_context")
    assert not run.claim(plan, (comment, "go ahead"))["granted"]

    team.people.comment(issue, "A friendly one.")
    team.run("implement", task).push(team.people)
    after = team.wait(task, state="under-implementation")
    assert (after["issues"], after["plan"]) == (before["issues"], before["plan"])
    assert after["timeline"][: len(before["timeline"])] == before["timeline"]
