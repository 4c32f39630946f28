"""An operator's commands and metrics, against a real `tatara up`."""

import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from config.servers import Server, free_port
from tests.cli.terminal import model, terminal  # noqa: F401
from tests.e2e.installation import ADMIN_TOKEN, TATARA, eventually
from tests.e2e.team import PUPPET, Run, name_of
from tests.forges.people import BOT, MAINTAINER

AWKWARD = "[/bold] :smile: \x1b]0;title\x07\x9b2J [link=x]end"


@pytest.fixture
def tatara(terminal, team, monkeypatch):  # noqa: F811
    monkeypatch.setenv("TATARA_DATA", str(team.tatara.folder / "data"))
    monkeypatch.setenv("TATARA_ADMIN_TOKEN", ADMIN_TOKEN)
    return terminal


def post(run, path, body):
    headers = {"Authorization": f"Bearer {run.env['TATARA_TOKEN']}"}
    httpx.post(f"{run.env['TATARA_URL']}/run/{path}", json=body, headers=headers, trust_env=False).raise_for_status()


def scrape(url):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False, timeout=30).text)
    return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}


def test_from_init_through_doctor_and_up_to_a_merge(terminal, people, monkeypatch, tmp_path):  # noqa: F811
    tatara, port, runs = terminal, free_port(), tmp_path / "runs"
    url, tokens = f"http://127.0.0.1:{port}", people.site.tokens
    people.set_status(people.push("main", {"ci": "yes"}))
    people.protect(checks=["test"])
    monkeypatch.setenv("TATARA_SCM_TOKEN", tokens[BOT])
    monkeypatch.setenv("TATARA_WEBHOOK_SECRET", "a-long-random-value")
    tatara("init", people.url, "--webhook", url, TATARA_SETUP_TOKEN=tokens[MAINTAINER])
    assert "warn" not in tatara("doctor", "--no-sandbox", TATARA_SETUP_TOKEN=tokens[MAINTAINER]).split("temporal", 1)[1]

    runs.mkdir()
    project, repository = yaml.safe_load_all(Path("tatara.yaml").read_text())
    project["spec"]["agent"] = {"runtime": "command", "command": [str(PUPPET), str(runs)]}
    Path("tatara.yaml").write_text(yaml.safe_dump_all([project, repository]))

    def started(count):
        found = eventually(lambda: len(ready := sorted(runs.glob("*/ready"))) == count and ready, f"run {count}")
        return Run(found[-1].parent)

    command = [TATARA, "up", "--port", str(port), "--temporal-port", str(free_port()), "--no-sandbox"]
    with Server("tatara up", command, tmp_path / "log", gently=True) as server:
        eventually(lambda: server.check() or httpx.get(f"{url}/readyz", trust_env=False).is_success, "/readyz", 120)
        issue = people.open_issue(body=f"@{BOT} please")
        run, page = started(1), f"{people.url}/issues/{issue.number}"
        # No flag and no variable says where the gateway is, or what its token is.
        with subprocess.Popen([TATARA, "logs", "-f", page], stdout=subprocess.PIPE, text=True) as following:
            try:
                plan, comment = run.plan(), people.comment(issue, "Yes, go ahead.")
                run.ok("task_context")
                assert run.claim(plan, (comment, "go ahead"))["granted"]
                people.set_status(run.push(people))
                run.open(people)
                run.submit()
                review = started(2)
                post(review, "transcript", {"kind": "text", "text": "Reading the diff."})
                assert review.verdict().is_success
                assert "run 2: review agent\nReading the diff." in following.communicate(timeout=60)[0]
            finally:
                following.kill()
        shown = tatara("show", page)
        for words in ("done (delivered)", "approved by maintainer", "(merged)", "reviewed at", "Add hello.txt."):
            assert words in shown
        eventually(lambda: not tatara("tasks"), "the Task leaves the list")
        assert f"{name_of(people)}-issue-1" in tatara("tasks", "--all")
        assert "has ended" in tatara("park", page, code=1)
        assert scrape(url)["tatara_merges_total", "merged"] == 1


def test_what_others_wrote_is_shown_as_text(tatara, team):
    task = team.task_of(team.people.open_issue(title=AWKWARD))
    run = team.run("implement", task)
    run.plan(AWKWARD)
    post(run, "transcript", {"kind": "result", "text": AWKWARD})
    eventually(lambda: task in tatara("tasks", "--project", team.name), "it is listed")
    for command in (["tasks", "--project", team.name], ["show", task, "--notes"], ["logs", task]):
        for shown in (tatara(*command), tatara(*command, "--json")):
            assert "[/bold] :smile:" in shown
            assert not {"\x1b", "\x07", "\x9b"} & {*shown}
    assert json.loads(tatara("logs", task, "--json").splitlines()[-1])["text"] == AWKWARD


def test_tasks_are_parked_filtered_paged_and_completed(tatara, team):
    def listed(*flags, **options):
        return json.loads(tatara("tasks", "--project", team.name, "--json", *flags, **options))

    team.configure({"maxConcurrentAgents": 0})
    one, two = (team.task_of(team.people.open_issue()) for _ in range(2))
    eventually(lambda: len(listed()["items"]) == 2, "both are listed")
    first = listed("--limit", 1)
    pages = [first, listed("--limit", 1, "--cursor", first["next"])]
    assert {task["metadata"]["name"] for page in pages for task in page["items"]} == {one, two}
    for cursor in ("x", "AAAA", "é.é", first["next"][:-4], first["next"]):
        assert team.tatara.http.get("/api/tasks", params={"cursor": cursor}).json()["reason"] == "bad-cursor"

    assert "(Release freeze)" in tatara("park", one, "--reason", "Release freeze")
    [held] = eventually(lambda: listed("--park-reason", "operator-hold")["items"], "the hold is listed")
    assert held["metadata"]["name"] == one
    assert json.loads(tatara("unpark", one, "--json"))["status"]["parkReason"] is None

    typed = {
        "COMP_WORDS": f"tatara show {name_of(team.people)}",
        "COMP_CWORD": "2",
        "_TATARA_COMPLETE": "complete_bash",
    }
    assert subprocess.run([TATARA], env=os.environ | typed, capture_output=True, text=True).stdout.split() == [one, two]


def test_each_failure_has_its_exit_code(tatara, team):
    assert "refuses the admin token from TATARA_ADMIN_TOKEN" in tatara("tasks", code=4, TATARA_ADMIN_TOKEN="wrông")
    for unknown in ("no-such-task", "../projects", "", f"{team.people.url}/issues/99"):
        assert "Task" in tatara("show", unknown, code=3)
    assert team.name in tatara("cost", "--project", "absent", code=3)
    assert "No Task was started" in tatara("run", "documentation", "--project", team.name, code=1)
    task = json.loads(tatara("run", "upgrade", "--project", team.name, "--json"))["task"]
    assert team.run("upgrade", task)


def test_spend_and_gauges_are_the_same_on_a_gateway_that_has_just_started(tatara, team, tmp_path):
    installation, task = team.tatara, team.task_of(team.people.open_issue())
    run = team.run("implement", task)
    for name, usd in (("claude-sonnet-4-5-20250929", 1.5), ("made-up-1", 0.25), ("made-up-2", 0.25)):
        post(run, "charge", {"model": name, "spend": {"usd": usd, "inputTokens": 1000}})
    [row] = json.loads(tatara("cost", "--project", team.name, "--json"))["items"]
    assert (row["repository"], row["kind"], row["usd"], row["inputTokens"]) == (
        name_of(team.people),
        "implement",
        2,
        3000,
    )
    assert "Total 2.00 3,000" in " ".join(tatara("cost", "--project", team.name, "--by", "model").split())
    by_model = json.loads(tatara("cost", "--project", team.name, "--by", "model", "--json"))["items"]
    assert {row["model"]: row["usd"] for row in by_model} == {"claude-sonnet-4-5": 1.5, "other": 0.5}

    counted = scrape(installation.url)
    costs = {
        key[1:]: usd for key, usd in counted.items() if key[0] == "tatara_model_cost_usd_total" and team.name in key
    }
    assert costs == {("implement", "claude-sonnet-4-5", team.name): 1.5, ("implement", "other", team.name): 0.5}

    port = free_port()
    command = [
        TATARA,
        "gateway",
        "--config",
        installation.folder / "tatara.yaml",
        "--data",
        "data",
        "--port",
        str(port),
    ]
    env = installation.env | {"TEMPORAL_ADDRESS": installation.temporal}
    with Server("tatara gateway", command, tmp_path / "log", gently=True, env=env) as server:
        fresh = eventually(lambda: server.check() or scrape(f"http://127.0.0.1:{port}"), "the second gateway")
    for each in (counted, fresh):
        assert each["tatara_day_spend_usd", team.name] == 2
        assert each["tatara_queue_runs", team.name, "running"] == 1
        assert each["tatara_answers", "temporal"] == each["tatara_answers", "worker"] == 1
    assert fresh["tatara_tasks", "refined"] >= 1
    assert fresh["tatara_merges_total", "merged"] == 0
