import pytest

from tests.client.support import Desk, LivePool


@pytest.fixture
async def desk(embedded_bus):
    async with Desk.open(embedded_bus) as desk:
        yield desk


@pytest.fixture
async def root(desk, tmp_path):
    """The directory of a runner that takes the desk's work."""
    async with desk.runner(tmp_path / "runner"):
        yield tmp_path / "runner"


@pytest.fixture
def pool(berth, embedded_bus, tmp_path):
    return LivePool(berth, embedded_bus, tmp_path)


@pytest.fixture
def pool_on_each_bus(berth, bus, tmp_path):
    return LivePool(berth, bus, tmp_path)
