import sys

import pytest

from tests.faults.chaos import CLUSTER_FAULTS
from tests.support.processes import ROOT

SHORT_FORMS = {
    "embedded": ["--faults=2", "--only=kill leader", "--only=kill recorder"],
    "kafka": [
        "--brokers=1",
        "--faults=3",
        "--only=suspend leader",
        "--only=kill standby",
        "--only=refuse batches",
    ],
}


@pytest.mark.parametrize("kind", ["embedded", pytest.param("kafka", marks=pytest.mark.slow)])
def test_a_short_chaos_run_passes_its_audit(kind, berth):
    command = [sys.executable, "-m", "tests.faults.chaos", "--bus", kind, "--workloads", "2000"]
    run = berth.spawn([*command, *SHORT_FORMS[kind]], cwd=ROOT)
    assert run.wait() == 0
    assert "2,000 acknowledged submissions each ended exactly once" in run.output()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_cluster_survives_each_of_its_faults(berth):
    command = [sys.executable, "-m", "tests.faults.chaos", "--workloads", "10000"]
    only = [f"--only={fault}" for fault in CLUSTER_FAULTS]
    run = berth.spawn([*command, f"--faults={len(only)}", *only], cwd=ROOT)
    assert run.wait() == 0
    assert "10,000 acknowledged submissions each ended exactly once" in run.output()
    assert all(f". {fault}" in run.output() for fault in CLUSTER_FAULTS)
    assert "| fault | times | median | longest | new terms |" in run.output()
