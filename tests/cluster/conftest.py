import asyncio
import inspect
import os

import pytest

from config.settings import Settings
from tests.cluster.control_plane import NAMESPACE, ControlPlane

# Real pods need the namespaces that `make test-cluster` makes.
collect_ignore = [] if "TATARA_TEST_IMAGES" in os.environ else ["pods"]

# No controller runs, so nothing would keep the API server's endpoints or let go of a volume.
ALONE = ("--endpoint-reconciler-type=none", "--disable-admission-plugins=StorageObjectInUseProtection")
VALUES = ("temporal.bundled.enabled=true", "ingress.enabled=true", "ingress.host=tatara.example.com")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes"), flags=ALONE) as plane:
        plane.install(*VALUES)
        plane.worker, plane.gateway = plane.account("tatara-worker"), plane.account("tatara-gateway")
        yield plane


@pytest.fixture
def cluster(installed, monkeypatch):
    """An API server with the chart installed. The code under test has the worker's rights there, and no more."""
    monkeypatch.setenv("KUBECONFIG", str(installed.worker))
    yield installed
    installed.clear()


@pytest.fixture
def settings():
    return Settings(runner="kubernetes", namespace=NAMESPACE, off_limits="tatara-temporal.tatara.svc:7233")


@pytest.fixture
def until():
    async def wait(probe):
        async with asyncio.timeout(30):
            while True:
                result = probe()
                if result := await result if inspect.isawaitable(result) else result:
                    return result
                await asyncio.sleep(0.05)

    return wait
