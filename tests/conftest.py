"""The fixtures that every area's tests share."""

import os
import tempfile
import uuid
from pathlib import Path

import pytest

from berth.log import Bus
from tests.support.kafka import Broker, Cluster, shared_broker, watch_over
from tests.support.processes import ROOT, Berth

# Inherited by pytest-xdist's workers, so that they share one broker.
BROKER_DIRECTORY = "BERTH_TEST_BROKER_DIRECTORY"


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        os.environ[BROKER_DIRECTORY] = tempfile.mkdtemp(prefix="berth-kafka-")
        watcher = watch_over(os.environ[BROKER_DIRECTORY])
        config.add_cleanup(watcher.communicate)


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    imported = vars(item.module).values()
    if (
        "kafka" in item.fixturenames
        or any(value == "kafka" for value in parameters.values() if isinstance(value, str))
        or any(value is Broker or value is Cluster for value in imported)
    ):
        item.add_marker("kafka")
    if item.path.is_relative_to(ROOT / "tests" / "integrations"):
        item.add_marker("integration")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    commands = getattr(item, "funcargs", {}).get("berth")
    if report.failed and isinstance(commands, Berth):
        for process in commands.started:
            title = f"Output of {' '.join(process.args[1:])}"[:120]
            report.sections.append((title, process.output()[-8000:]))
    # Some tests log lone surrogates on purpose, and a worker that has to send one crashes.
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(autouse=True, scope="session")
def _no_settings_of_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in list(os.environ):
            if name.startswith("BERTH_") and not name.startswith("BERTH_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _own_state_directory(_no_settings_of_the_user):
    shared = os.environ["XDG_STATE_HOME"]
    os.environ["XDG_STATE_HOME"] = f"{shared}/{uuid.uuid4().hex[:12]}"
    yield
    os.environ["XDG_STATE_HOME"] = shared


@pytest.fixture
def patient(monkeypatch):
    """However busy the machine is, the scheduler's answer to this process comes in time."""
    monkeypatch.setattr("berth.client.producing.requests.PATIENCE_SECONDS", 60)


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap address of a real broker. Never stop it: for that, start a `Broker`."""
    given = os.environ.get("BERTH_TEST_KAFKA", "").removeprefix("kafka://")
    return given or shared_broker(Path(os.environ[BROKER_DIRECTORY]))


@pytest.fixture
def kafka_bus(kafka):
    return Bus(f"kafka://{kafka}", f"test-{uuid.uuid4().hex[:12]}")


@pytest.fixture
def embedded_bus(tmp_path_factory):
    # A command that only looks refuses a missing file, and may come before the scheduler's start.
    (file := tmp_path_factory.mktemp("bus") / "log.db").touch(0o600)
    return Bus(str(file), f"test-{uuid.uuid4().hex[:12]}")


@pytest.fixture(params=["embedded", "kafka"])
def bus(request):
    """A fresh pool, on each of the two logs."""
    return request.getfixturevalue(f"{request.param}_bus")


@pytest.fixture(scope="session")
def public_data():
    directory = os.environ.get("BERTH_TEST_DATA")
    if not directory:
        pytest.skip("Set BERTH_TEST_DATA to the directory of the public traces.")
    return Path(directory)


@pytest.fixture
def berth(tmp_path_factory):
    commands = Berth(tmp_path_factory.mktemp("processes"))
    yield commands
    commands.stop_all()
