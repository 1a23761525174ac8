import pytest

from tests.scheduler.pool import Pool


@pytest.fixture
async def pool(bus):
    """A fresh pool on each of the two logs."""
    async with Pool.on(bus) as pool:
        yield pool


@pytest.fixture
async def embedded_pool(embedded_bus):
    async with Pool.on(embedded_bus) as pool:
        yield pool


@pytest.fixture
async def kafka_pool(kafka_bus):
    async with Pool.on(kafka_bus) as pool:
        yield pool
