"""The cases that run on both Berth and a real Slurm. `scripts/record-slurm` asks Slurm."""

import getpass
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.slurm import real_slurm

_HERE = Path(__file__).parent
CASES = sorted(path.stem for path in (_HERE / "cases").glob("*.sh"))


def recorded(name):
    return (_HERE / "cases" / f"{name}.out").read_text()


def run_case(name, directory, env):
    """All that it prints, less what differs from run to run."""
    user = getpass.getuser()
    script = f"source {_HERE}/prelude.sh; source {_HERE}/cases/{name}.sh"
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=directory,
        env=env | {"USER": user, "LC_ALL": "C", "PWD": str(directory)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=240,
    )
    text = done.stdout.replace(str(directory), "DIR").replace(f" {user[:8]:>8} ", "       me ")
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDTHH:MM:SS", text)
    text = re.sub(r"slurmstepd-\w+", "slurmstepd", text)  # As several nodes share a machine.
    jobs = {}
    return re.sub(
        r"(?<!\d)1\d{5}(?!\d)", lambda id: jobs.setdefault(id[0], f"JOB_{len(jobs) + 1:02}"), text
    )


def record(names):
    with tempfile.TemporaryDirectory() as root:
        env = os.environ | real_slurm.start(Path(root))
        for name in names:
            (directory := Path(root, "cases", name)).mkdir(parents=True)
            (_HERE / "cases" / f"{name}.out").write_text(run_case(name, directory, env))
            print(name, flush=True)


if __name__ == "__main__":
    record(sys.argv[1:] or CASES)
