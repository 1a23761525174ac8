"""Each case prints on Berth what it printed on a real Slurm."""

import pytest

from tests.slurm.recorded import CASES, recorded, run_case

QUICK = "hello", "several-nodes", "array-of-files", "srun-outside"


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.integration) for name in CASES],
)
def test_it_agrees_with_slurm(slurm, name, tmp_path):
    # Half go by the bus, and half through the server.
    env = slurm.through_server() if CASES.index(name) % 2 else slurm.env
    try:
        assert run_case(name, tmp_path, env) == recorded(name)
    finally:
        slurm.run('scancel --me; until [ -z "$(squeue -h)" ]; do sleep 0.1; done')
