import pytest

from tests.support.mosquitto import Mosquitto
from tests.support.pools import start_service


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path / "mosquitto") as broker:
        yield broker


@pytest.fixture
def start_bridge(berth, mosquitto):
    return lambda bus: start_service(berth, "bridge", "--mqtt", mosquitto.url, bus=bus)
