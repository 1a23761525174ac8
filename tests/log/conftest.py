import gc
import logging
import subprocess

import pytest

from tests.support.mosquitto import certificates as write_certificates


@pytest.fixture
async def log(bus):
    async with bus.open() as opened:
        yield opened


@pytest.fixture
async def kafka_log(kafka_bus):
    async with kafka_bus.open() as opened:
        yield opened


@pytest.fixture
async def embedded_log(embedded_bus):
    async with embedded_bus.open() as opened:
        yield opened


@pytest.fixture(autouse=True, scope="module")
def _no_garbage_of_other_tests():
    gc.collect()


@pytest.fixture(autouse=True)
def _nothing_is_logged(caplog):
    """A log speaks through its errors alone: no client's noise, and no forgotten task or future."""
    yield
    gc.collect(1)
    records = caplog.get_records("call") + caplog.records
    assert not [record.getMessage() for record in records if record.levelno >= logging.WARNING]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A directory with `ca`, what it has signed, and an unrelated authority in `stranger`."""
    directory = tmp_path_factory.mktemp("certificates")
    write_certificates(directory, "broker", "berth-agent")
    (directory / "stranger").mkdir()
    write_certificates(directory / "stranger")
    parts = [(directory / name).read_text() for name in ("broker.key", "broker.pem")]
    (directory / "keystore.pem").write_text("".join(parts))
    for command in (
        "pkcs8 -topk8 -in berth-agent.key -out locked.key",
        "pkcs12 -export -in keystore.pem -out store.p12",
    ):
        arguments = ["openssl", *command.split(), "-passout", "pass:key-secret"]
        subprocess.run(arguments, cwd=directory, check=True)
    return directory
