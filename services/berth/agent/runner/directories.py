"""The runner's files.

ledger.db
jobs/ID_HASH/work/                  where the command starts, the same for every attempt
jobs/ID_HASH/attempt-N/rank-R.log   the pod's standard output and error
jobs/ID_HASH/attempt-N/rank-R.json  its process and, once it has ended, how
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from berth.client.ledger import file_name, pool_file_name
from berth.log import state_directory

KEPT_DAYS = 14
KEPT_JOBS = 10_000
STATUS_VERSION = 1


class PodStatus(msgspec.Struct, rename="camel"):
    """What a pod's supervisor has written."""

    v: int = STATUS_VERSION
    pid: int | None = None
    create_time: float | None = None
    exit_code: int | None = None
    message: str | None = None
    # It was told to stop before it ended.
    interrupted: bool = False

    @property
    def ended(self) -> bool:
        return self.interrupted or self.exit_code is not None


class PodFiles(NamedTuple):
    attempt: int
    rank: int
    log: Path

    @property
    def status_file(self) -> Path:
        return self.log.with_suffix(".json")

    def status(self) -> PodStatus:
        try:
            status = msgspec.json.decode(self.status_file.read_bytes(), type=PodStatus)
        except (OSError, msgspec.DecodeError):
            return PodStatus()
        return status if status.v == STATUS_VERSION else PodStatus()

    def record(self, status: PodStatus) -> None:
        """Speak for a supervisor that never ran, or is dead."""
        self.status_file.write_bytes(msgspec.json.encode(status))


class JobDirectory(NamedTuple):
    path: Path

    @classmethod
    def of(cls, root: Path, id: str) -> "JobDirectory":
        return cls(root / "jobs" / file_name(id))

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def unfinished_mark(self) -> Path:
        """Exists unless the last attempt here ended by itself."""
        return self.path / "unfinished"

    def pod(self, attempt: int, rank: int) -> PodFiles:
        return PodFiles(attempt, rank, self.path / f"attempt-{attempt}" / f"rank-{rank}.log")

    def pods(self) -> list[PodFiles]:
        """The pods of every attempt that ran here, in order."""
        pods = []
        for log in self.path.glob("attempt-*/rank-*.log"):
            with suppress(ValueError):
                attempt, rank = (int(name.split("-")[1]) for name in (log.parent.name, log.stem))
                pods.append(PodFiles(attempt, rank, log))
        return sorted(pods)


def default_directory(node: str, pool: str, bus: str | None) -> Path:
    """The directory of this node's agent. `bus` is None over MQTT."""
    return state_directory() / "runner" / pool_file_name(pool, bus) / file_name(node)


def default_directories(pool: str, bus: str) -> Iterator[Path]:
    """The directories of all this user's agents for a pool."""
    for name in dict.fromkeys([pool_file_name(pool, bus), pool_file_name(pool, None)]):
        yield from sorted((state_directory() / "runner" / name).glob("*"))


def expired_jobs(root: Path, keep: int = KEPT_JOBS) -> list[JobDirectory]:
    """The jobs that are too old or too many. Those that may still resume are the last to go."""
    jobs = []
    for job in map(JobDirectory, root.glob("jobs/*")):
        with suppress(OSError):
            jobs.append((job.unfinished_mark.exists(), job.path.stat().st_mtime, job))
    jobs.sort(reverse=True)
    oldest = time.time() - KEPT_DAYS * 86_400
    return [job for place, (_, used, job) in enumerate(jobs) if place >= keep or used < oldest]
