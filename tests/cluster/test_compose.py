"""The Compose file, as far as it goes with no Docker engine."""

import json
import re
import shutil
import sys

import pytest
import yaml

from activities.runners.sandbox import sandbox_problem
from cli.demo.gitea import BOT, MAINTAINER
from config.servers import free_port
from tests.cluster.control_plane import ROOT, binary, run
from tests.cluster.test_source import resource
from tests.e2e.installation import eventually

AGENT = """
import json, os, socket, sys, urllib.request
host, port = sys.argv[1].split(":")
reason = "Temporal is " + ("out of reach" if socket.socket().connect_ex((host, int(port))) else "within reach")
headers = {"Authorization": "Bearer " + os.environ["TATARA_TOKEN"], "Content-Type": "application/json"}
body = json.dumps({"action": "discuss", "reason": reason}).encode()
urllib.request.urlopen(urllib.request.Request(os.environ["TATARA_URL"] + "/agent/submit_outcome", body, headers))
"""


def services(folder, **secrets):
    shutil.copy(ROOT / "docker-compose.yml", folder)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    text = run(binary("docker-compose"), "--profile=gitea", "config", "--format=json", cwd=folder)
    return json.loads(text)["services"]


def test_images_are_pinned_and_ports_are_on_loopback(tmp_path):
    found = services(tmp_path).values()
    assert [each["image"] for each in found if not re.search(r":\d+\.\d+", each["image"])] == []
    assert {port["host_ip"] for each in found for port in each.get("ports", [])} == {"127.0.0.1"}


async def test_its_commands_run_an_agent_that_cannot_reach_temporal(tmp_path, gitea, temporal, start):
    if problem := await sandbox_problem():
        pytest.skip(problem)
    repo, port = gitea.add_repo(), str(free_port())
    scm = {"provider": "gitea", "url": gitea.url, "owner": "acme", "botLogin": BOT, "maintainerLogins": [MAINTAINER]}
    agent = {"runtime": "command", "command": [sys.executable, "-c", AGENT, temporal]}
    project = resource("Project", "shop", scm=scm | {"sweepSeconds": 0.5}, agent=agent)
    (tmp_path / "compose").mkdir()
    configuration = [project, resource("Repository", "api", projectRef="shop", url=repo.url)]
    (tmp_path / "compose" / "tatara.yaml").write_text(yaml.safe_dump_all(configuration))

    found = services(tmp_path, TATARA_SCM_TOKEN=gitea.bot_token)
    for name, own_port in (("worker", str(free_port())), ("gateway", port)):
        # What Docker would provide: its mounts, and the other services' addresses.
        outside = {each["target"]: str(tmp_path / each["source"]) for each in found[name]["volumes"]}
        outside |= {"temporal:7233": temporal, "http://gateway:8080": f"http://localhost:{port}", "8080": own_port}
        env = {
            key: re.sub(f"^({'|'.join(outside)})", lambda match, outside=outside: outside[match[0]], value)
            for key, value in found[name]["environment"].items()
        }
        gateway = start(found[name]["command"], env)
    eventually(lambda: gateway.get("/readyz").is_success)
    comments = f"/issues/{repo.open_issue('Add a greeting')}/comments"
    (said,) = eventually(lambda: [each["body"] for each in repo.api("GET", comments) if "Temporal is" in each["body"]])
    assert "Temporal is out of reach" in said
