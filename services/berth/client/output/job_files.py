"""Where an agent keeps the jobs that it runs.

ledger.db
jobs/ID_HASH/work/                  where the command starts, the same for every attempt
jobs/ID_HASH/attempt-N/rank-R.log   the pod's standard output and error
jobs/ID_HASH/attempt-N/rank-R.json  its process and, once it has ended, how
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from berth.client.file_names import file_name, pool_file_name
from berth.client.output.pod_files import PodFiles
from berth.log import state_directory
from berth.model.indexes import task_id

# For an agent that runs jobs as their submitters, who cannot enter root's home.
SHARED_STATE = Path("/var/lib/berth-agent")


class JobDirectory(NamedTuple):
    path: Path

    @classmethod
    def of(cls, root: Path, id: str) -> "JobDirectory":
        return cls(root / f"jobs/{file_name(id)}")

    @classmethod
    def indexes(cls, root: Path, array: str) -> list[int]:
        """Of the array's tasks that have a directory, if their ids are short enough to show."""
        with suppress(OSError):
            return [
                int(match[1])
                for path in (root / "jobs").iterdir()
                if (match := re.search(r"-([0-9]+)_\w+\Z", path.name))
                and cls.of(root, task_id(array, int(match[1]))).path == path
            ]
        return []

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def unfinished_mark(self) -> Path:
        """Exists if the last attempt that ended here was stopped, and so may resume."""
        return self.path / "unfinished"

    def pod(self, attempt: int, rank: int) -> PodFiles:
        return PodFiles(attempt, rank, self.path / f"attempt-{attempt}/rank-{rank}.log")

    def pods(self) -> list[PodFiles]:
        """The pods of every attempt that ran here, in order."""
        pods = []
        with suppress(PermissionError):
            for log in self.path.glob("attempt-*/rank-*.log"):
                with suppress(ValueError):
                    attempt, rank = (
                        int(name.split("-")[1]) for name in (log.parent.name, log.stem)
                    )
                    pods.append(PodFiles(attempt, rank, log))
        return sorted(pods)


def default_directory(node: str, pool: str, bus: str | None, *, shared: bool = False) -> Path:
    """The directory of this node's agent. `bus` is None over MQTT."""
    return _agents(pool, bus, shared) / file_name(node)


def default_directories(pool: str, bus: str) -> list[Path]:
    """The directories of this machine's agents for a pool: this user's own, and the shared ones."""
    parents = {_agents(pool, way, shared) for way in (bus, None) for shared in (False, True)}
    found: list[Path] = []
    for parent in parents:
        with suppress(OSError):
            found += parent.iterdir()
    return sorted(found)


def _agents(pool: str, bus: str | None, shared: bool) -> Path:
    return (SHARED_STATE if shared else state_directory() / "runner") / pool_file_name(pool, bus)
