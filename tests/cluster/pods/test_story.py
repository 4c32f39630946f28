"""An issue goes to its merge with all of tatara in pods. Claude Code is real, and its model is a script."""

import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from cli.demo import sample
from cli.demo.ci import CHECK, Ci
from cli.demo.gitea import BOT, MAINTAINER
from cli.demo.model import scripted_model
from cli.demo.script import script
from config.servers import Server, free_port
from tests.cluster.pods.conftest import NODE
from tests.cluster.test_source import resource
from tests.e2e.installation import eventually

TASK = f"{sample.NAME}-issue-1"
AGENTS = "--selector=app.kubernetes.io/component=agent"


@pytest.fixture
def forward(tmp_path):
    def forward(listen, target):
        host, port = listen.split(":")
        command = ["socat", f"TCP-LISTEN:{port},bind={host},fork,reuseaddr", f"TCP:{target}"]
        stack.enter_context(Server("socat", command, tmp_path / f"{port}.log"))
        return f"http://{listen}"

    with ExitStack() as stack:
        yield forward


@pytest.fixture
def model():
    """It stops before its first push, until the test lets it go on."""

    def answer(conversation):
        reply = script(conversation)
        if command := reply.arguments.get("command"):
            if "git push" in command:
                answer.about_to_push.set()
                answer.may_push.wait()
            return replace(reply, arguments={"command": command.replace(sys.executable, "python3")})
        return reply

    answer.about_to_push, answer.may_push = threading.Event(), threading.Event()
    with scripted_model(answer) as answer.url:
        yield answer
        answer.may_push.set()


def secret(name, **values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}


def replace_all(node, *parts):
    for action in ("restart", "status"):
        for part in parts:
            node.kubectl("rollout", action, f"deployment/tatara-{part}")


def test_an_issue_is_merged_through_new_workers_and_a_deleted_pod(node, gitea, model, forward):
    def status():
        return node.get("tasks").get(TASK, {}).get("status", {})

    def for_pods(url):
        return forward(f"{NODE}:{urlsplit(url).port}", urlsplit(url).netloc)

    def running():
        return node.get("pods", AGENTS, "--field-selector=status.phase=Running")

    repo, forge = gitea.add_repo(sample.NAME), for_pods(gitea.url)
    repo.commit(sample.FILES)
    scm = {"provider": "gitea", "url": forge, "owner": repo.owner, "botLogin": BOT, "maintainerLogins": [MAINTAINER]}
    node.apply(
        secret("tatara-env", ANTHROPIC_API_KEY="scripted-model", ANTHROPIC_BASE_URL=for_pods(model.url)),
        secret("forge", token=gitea.bot_token, webhookSecret="webhooks"),
        resource("Project", "shop", scm=scm, scmSecretRef="forge"),
        resource(
            "Repository", repo.name, projectRef="shop", url=f"{forge}/acme/{repo.name}", ci={"requiredChecks": [CHECK]}
        ),
    )
    replace_all(node, "gateway", "worker")
    assert [each["status"]["readyReplicas"] for each in node.get("deployments").values()] == [2, 2]
    service = node.get("services")["tatara-gateway"]["spec"]["clusterIP"]
    repo.add_hook(f"{forward(f'127.0.0.1:{free_port()}', f'{service}:8080')}/webhooks/shop", "webhooks")

    issue = repo.open_issue(sample.TITLE, sample.REPORT)
    eventually(lambda: status().get("parkReason") == "awaiting-human", seconds=120)
    repo.comment(issue, "Go ahead.")
    assert model.about_to_push.wait(120)

    ((name, pod),) = running().items()
    node.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=worker", "--grace-period=1")
    node.kubectl("rollout", "status", "deployment/tatara-worker")
    assert running()[name]["metadata"]["uid"] == pod["metadata"]["uid"]

    node.kubectl("exec", name, "--", "sh", "-c", "echo kept > /workspace/unsaved")
    node.kubectl("delete", "pod", name)
    (successor,) = eventually(running, seconds=120)
    assert node.kubectl("exec", successor, "--", "cat", "/workspace/unsaved") == "kept\n"
    model.may_push.set()

    ci, reviewers = Ci(repo), set()

    def is_done():
        list(ci.test_new_commits())
        reviewers.update(name for name, pod in node.get("pods", AGENTS).items() if '"review"' in str(pod["metadata"]))
        return status()["state"] == "done"

    eventually(is_done, seconds=300)
    (pull,) = node.get("mergerequests").values()
    assert (pull["status"]["state"], pull["status"]["reviewedSha"]) == ("merged", pull["status"]["headSha"])
    assert len(reviewers) == 2, "the script asks for changes once"
    eventually(lambda: not node.get("pods,secrets,pvc", AGENTS), seconds=60)
    transcripts = {
        node.kubectl("exec", gateway, "--", "cat", f"/data/transcripts/{TASK}.1")
        for gateway in node.get("pods", "--selector=app.kubernetes.io/component=gateway")
    }
    assert ["git push" in text for text in transcripts] == [True]
