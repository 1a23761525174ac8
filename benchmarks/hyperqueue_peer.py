"""HyperQueue's client. Run with a directory and a number of cores, its server with one worker."""

import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


class _Progress(Exception):
    """Leaves HyperQueue's wait, which looks only once a second, with what it has seen."""


def connect(directory: Path) -> Callable[[Sequence[str], int], int]:
    """A function that runs a command so many times, and returns how many succeeded."""
    from hyperqueue import Client, Job
    from hyperqueue.ffi.protocol import ResourceRequest

    client = Client((directory / "address").read_text())

    def interrupt(jobs: dict[int, Any]) -> None:
        raise _Progress(*jobs.values())

    def run(command: Sequence[str], count: int) -> int:
        job = Job()  # One job of many tasks, which is its fast way.
        for _ in range(count):
            job.program(list(command), stdout=None, stderr=None, resources=ResourceRequest(cpus=1))
        id = client.submit(job).id
        while True:
            try:
                client.connection.wait_for_jobs([id], interrupt)
            except _Progress as progress:
                if progress.args[0]["completed"]:
                    return int(progress.args[0]["finished"])
            time.sleep(0.001 if count == 1 else 0.01)

    return run


def serve(directory: Path, cores: int) -> None:
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    cluster = LocalCluster(str(directory), WorkerConfig(cores))
    (directory / "address").write_text(str(cluster.cluster.server_dir))
    print("ready", flush=True)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pause()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
