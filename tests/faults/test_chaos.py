import sys

import pytest

from tests.support.processes import ROOT

SHORT_FORMS = {
    "embedded": ["--faults=2", "--only=kill leader", "--only=kill recorder"],
    "kafka": [
        "--faults=3",
        "--only=suspend leader",
        "--only=kill standby",
        "--only=refuse batches",
    ],
}


@pytest.mark.parametrize("kind", SHORT_FORMS)
def test_a_short_chaos_run_passes_its_audit(kind, berth):
    command = [sys.executable, "-m", "tests.faults.chaos", "--bus", kind, "--workloads", "2000"]
    run = berth.spawn([*command, *SHORT_FORMS[kind]], cwd=ROOT)
    assert run.wait() == 0
    assert "2,000 acknowledged submissions each ended exactly once" in run.output()
