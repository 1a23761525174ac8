"""A pod of a Slurm job. Its standard input is the runner's channel."""

import asyncio
import os
import resource
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from berth.slurm.job.manager import CannotStart, manage


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: None)  # It is for the job, which this must outlive.
    try:
        directory = tempfile.mkdtemp(prefix="slurm-", dir=os.environ["BERTH_WORK_DIR"])
    except OSError:  # The job's user may have no way through the directories above.
        directory = tempfile.mkdtemp(prefix="berth-slurm-")
    try:
        status = asyncio.new_event_loop().run_until_complete(manage(Path(directory)))
    except CannotStart as problem:
        print(f"slurmstepd: error: {problem}", file=sys.stderr, flush=True)
        status = 1
    finally:
        shutil.rmtree(directory, ignore_errors=True)
    if status < 0:  # So that the pod ends as the script did.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(abs(status))


if __name__ == "__main__":
    main()
