import asyncio
import socket
import subprocess

import psutil
import pytest
import rattler

from config.programs import PACKAGES, ProgramError, program
from config.servers import Server, free_port


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)


async def test_a_program_on_path_is_preferred(empty_cache, tmp_path):
    (tmp_path / "temporal").touch(mode=0o755)
    assert await program("temporal") == tmp_path / "temporal"


async def test_two_fetches_at_once_install_once(empty_cache, capsys):
    first, second = await asyncio.gather(program("bwrap"), program("bwrap"))
    assert first == second
    assert capsys.readouterr().err.count("Fetching") == 1
    version = await asyncio.to_thread(subprocess.check_output, [first, "--version"], text=True)
    assert version.split() == PACKAGES["bwrap"].split("==")


async def test_a_failed_fetch_names_its_cause(empty_cache, monkeypatch):
    async def offline(*_, **__):
        raise OSError("no route to host")

    monkeypatch.setattr(rattler, "solve", offline)
    with pytest.raises(ProgramError, match=r"(?s)`gitea` is not on PATH.*no route to host.*install `gitea` yourself"):
        await program("gitea")


def test_a_server_that_will_not_start_shows_its_last_words(tmp_path):
    server = Server("It", ["sh", "-c", "echo bad flag; exit 3"], tmp_path / "log")
    with server, pytest.raises(ProgramError, match=r"It stopped with status 3.*\nbad flag"):
        server.wait_until(lambda: False)


def test_a_server_that_will_not_stop_is_killed_with_all_that_it_started(tmp_path, monkeypatch):
    monkeypatch.setattr("config.servers._STOP_SECONDS", 0.1)
    with Server("It", ["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"], tmp_path / "log", gently=True) as server:
        server.wait_until(server.log.read_text)
        child = psutil.Process(int(server.log.read_text()))
    assert server.process.returncode == -9
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs([child], timeout=2)[1])


def test_a_free_port_is_kept_for_the_server_that_names_it():
    port = free_port()
    with socket.socket() as bystander, pytest.raises(OSError, match="in use"):
        bystander.bind(("127.0.0.1", port))
    socket.create_server(("127.0.0.1", port)).close()
