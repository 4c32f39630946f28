import pytest

from config.catalog import Catalog
from forges.registry import Forges
from tests.forges.people import NAME
from tests.forges.sites import *  # noqa: F403


@pytest.fixture
def catalog():
    return Catalog(None)


@pytest.fixture
async def forges(catalog):
    yield (registry := Forges(catalog))
    await registry.aclose()


@pytest.fixture
def connect(catalog, forges):
    def as_bot(people, **credentials):
        catalog.tenants = {NAME: people.tenant(**credentials)}
        return forges.of(NAME, NAME)

    return as_bot


@pytest.fixture
def forge(connect, people):
    return connect(people)
