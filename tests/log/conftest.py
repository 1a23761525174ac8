import gc
import logging
import subprocess

import pytest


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


@pytest.fixture(autouse=True)
def _nothing_is_logged(caplog):
    """A log speaks through its errors alone: no client's noise, and no forgotten task or future."""
    gc.collect(1)
    yield
    gc.collect(1)
    records = caplog.get_records("call") + caplog.records
    assert not [record.getMessage() for record in records if record.levelno >= logging.WARNING]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A directory with two authorities, `ca` and `stranger`, and what `ca` has signed."""
    directory = tmp_path_factory.mktemp("certificates")

    def openssl(arguments):
        subprocess.run(
            ["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True
        )

    new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:false"
    for name, options in {
        "ca": "",
        "stranger": "",
        "broker": f"{signed} -addext subjectAltName=IP:127.0.0.1",
        "berth-agent": signed,
    }.items():
        openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.crt {options}")
        parts = [(directory / f"{name}.{kind}").read_text() for kind in ("key", "crt")]
        (directory / f"{name}.pem").write_text("".join(parts))
    openssl("pkcs8 -topk8 -in berth-agent.key -out locked.key -passout pass:key-secret")
    openssl("pkcs12 -export -in berth-agent.pem -out store.p12 -passout pass:key-secret")
    return directory
