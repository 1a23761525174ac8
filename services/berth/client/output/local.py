"""Reading what pods have written on this machine, while they may still write."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from berth.client.execution.attempt import WorkFailed
from berth.client.execution.program import program_of
from berth.client.output.job_files import JobDirectory, default_directories
from berth.client.output.names import SKEW_SECONDS, output_name
from berth.client.output.pod_files import Pieces, PodFiles, open_named, read_from, tail_offset
from berth.client.producing.tracker import BaseTracker
from berth.client.values import Admission, Output
from berth.log import Bus
from berth.model.errors import BerthError
from berth.model.indexes import task_id

LOOK_AGAIN_SECONDS = 0.1


def agent_directory(given: str | os.PathLike[str] | None = None) -> Path | None:
    directory = given or os.environ.get("BERTH_AGENT_DIR")
    return Path(directory) if directory else None


def tasks_here(bus: Bus, array: str, work_dir: Path | None = None) -> list[str]:
    """The tasks of an array that have files on this machine, by index."""
    roots = _roots(bus, work_dir)
    indexes = {index for root in roots for index in JobDirectory.indexes(root, array)}
    return [task_id(array, index) for index in sorted(indexes)]


def _roots(bus: Bus, work_dir: Path | None) -> list[Path]:
    return [work_dir] if work_dir else default_directories(bus.pool, bus.address)


class OutputReader:
    """The output of the workload `id`, under `work_dir` or else under the default directories."""

    def __init__(
        self,
        bus: Bus,
        id: str,
        work_dir: Path | None = None,
        attempt: int | None = None,
        rank: int | None = None,
        lines: int | None = None,
    ) -> None:
        self._bus = bus
        self._id = id
        self._work_dir = work_dir
        self._attempt = attempt
        self._rank = rank
        self._admission: Admission | None = None
        self._elsewhere: dict[str, tuple[Admission, int]] = {}
        self._offsets: dict[object, int] = {}
        # Only for the first reading.
        self._lines = lines

    def pods(self) -> list[PodFiles]:
        return sorted(
            pod
            for root in _roots(self._bus, self._work_dir)
            for pod in JobDirectory.of(root, self._id).pods()
            if self._attempt in (None, pod.attempt) and self._rank in (None, pod.rank)
        )

    def _present_pods(self) -> list[PodFiles]:
        """Until an attempt starts, the files of an earlier workload with its id are there."""
        pods, admission = self.pods(), self._admission
        if admission is None:
            return pods
        stale = {
            pod.log.parents[1]
            for pod in pods
            if pod.attempt >= admission.attempt and (pod.status().seq or 0) < admission.seq
        }
        return [pod for pod in pods if pod.log.parents[1] not in stale]

    def read(self) -> Iterator[Output]:
        """What has been written since the last call."""
        for pod in self._present_pods():
            try:
                for data in self._read_on(pod, pod.read_log, pod.log_size()):
                    yield Output(pod.attempt, pod.rank, data)
            except PermissionError:
                raise BerthError(f"the output of {self._id} belongs to another user") from None
            for path in pod.status().outputs:
                with suppress(OSError):
                    yield from self._read_named(path, pod.attempt, pod.rank, pod.log.stat().st_uid)
        for path, (admission, rank) in self._elsewhere.items():
            with suppress(OSError):
                if _is_fresh(path, admission):
                    owner = 0 if os.geteuid() == 0 else None
                    yield from self._read_named(path, admission.attempt, rank, owner)
        self._lines = None

    def has_files(self) -> bool:
        """Whether the attempt that is expected can be read here."""
        return bool(self._present_pods()) or any(
            _is_fresh(path, admission) for path, (admission, _) in self._elsewhere.items()
        )

    def expect(self, admission: Admission) -> None:
        """Read the files that this attempt names too, which may be on storage that nodes share.

        What an earlier workload with its id has left is passed over from now on.
        """
        self._admission = admission
        try:
            program = program_of(admission.payload)
        except WorkFailed:
            return
        for pod in admission.pods():
            if self._attempt in (None, admission.attempt) and self._rank in (None, pod.rank):
                for pattern in filter(None, (program.output, program.error)):
                    path = Path(program.chdir or "", output_name(pattern, admission, program, pod))
                    if path.is_absolute():
                        self._elsewhere.setdefault(str(path), (admission, pod.rank))

    async def follow(self, tracker: BaseTracker) -> AsyncGenerator[Output]:
        """After `expect`: read until the workload has ended."""
        end = asyncio.create_task(tracker.results([self._id]))
        try:
            while not end.done():
                for output in self.read():
                    yield output
                await asyncio.wait([end], timeout=LOOK_AGAIN_SECONDS)
            end.result()
        finally:
            end.cancel()
        for output in self.read():
            yield output

    def _read_named(
        self, path: str, attempt: int, rank: int, owner: int | None
    ) -> Iterator[Output]:
        with open_named(path, owner) as file:
            for data in self._read_on(path, partial(read_from, file), os.fstat(file).st_size):
                yield Output(attempt, rank, data)

    def _read_on(self, key: object, read: Callable[[int], Pieces], size: int) -> Iterator[bytes]:
        if key not in self._offsets:
            self._offsets[key] = tail_offset(read, size, None, self._lines)
        elif size < self._offsets[key] and isinstance(key, str):  # A named file can be emptied.
            self._offsets[key] = 0
        for offset, data in read(self._offsets[key]):
            self._offsets[key] = offset
            yield data


def _is_fresh(path: str, admission: Admission) -> bool:
    """Until its pod starts, the file may have what an earlier job left."""
    with suppress(OSError):
        return Path(path).stat().st_mtime > admission.time / 1000 - SKEW_SECONDS
    return False
