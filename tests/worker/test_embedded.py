import asyncio
import os
import signal
import socket
import sys

import httpx
import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client

from config.programs import ProgramError
from config.servers import free_port, listening
from worker.embedded import RETENTION, embedded_temporal

OWNER = """
import asyncio, pathlib, signal, sys
from worker.embedded import embedded_temporal

async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: print("interrupted", flush=True))
    async with embedded_temporal(pathlib.Path(sys.argv[1]), int(sys.argv[2])):
        print("ready", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_it_outlasts_ctrl_c_dies_with_its_owner_and_forgets_nothing(tmp_path, pytestconfig):
    port = free_port()
    owner = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", OWNER, tmp_path, str(port)),
        cwd=pytestconfig.rootpath,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        assert await owner.stdout.readline() == b"ready\n"
        os.killpg(owner.pid, signal.SIGINT)
        assert await owner.stdout.readline() == b"interrupted\n"
        client = await Client.connect(f"127.0.0.1:{port}")
        await client.start_workflow("Task", id="kept", task_queue="nobody")
    finally:
        owner.kill()
        await owner.wait()
    while await asyncio.to_thread(listening, port):
        continue

    async with embedded_temporal(tmp_path, None) as temporal:
        client = await Client.connect(temporal.address)
        assert (await client.get_workflow_handle("kept").describe()).status.name == "RUNNING"


async def test_a_new_server_has_a_ui_keeps_history_and_has_one_owner(tmp_path):
    (tmp_path / "temporal.unfinished").touch()
    (tmp_path / "temporal.db").write_text("what an interrupted first start left")
    async with embedded_temporal(tmp_path, None) as temporal, httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(temporal.ui_url)).is_success
        client = await Client.connect(temporal.address)
        namespace = await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
        assert namespace.config.workflow_execution_retention_ttl.ToTimedelta() == RETENTION
        with pytest.raises(ProgramError, match="Another `tatara up` is using"):
            async with embedded_temporal(tmp_path, None):
                pass
        temporal.check()
    with pytest.raises(ProgramError, match="Temporal stopped"):
        temporal.check()


async def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ProgramError, match=f"Port {port} is taken"):
            async with embedded_temporal(tmp_path, port):
                pass


async def test_a_damaged_database_is_reported_and_kept(tmp_path):
    damaged = "not a database" * 100
    (tmp_path / "temporal.db").write_text(damaged)
    with pytest.raises(ProgramError, match=r"(?s)Temporal stopped.*temporal\.log.*not a database"):
        async with embedded_temporal(tmp_path, None):
            pass
    assert (tmp_path / "temporal.db").read_text() == damaged
