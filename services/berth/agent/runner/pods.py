"""The pods of one attempt on this node, which start together and fail together."""

import asyncio
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import orjson

from berth.agent.runner import supervisor
from berth.agent.runner.directories import STATUS_VERSION, PodFiles, PodStatus
from berth.agent.runner.environment import Program, inherited
from berth.agent.runner.orphans import MARK, SUPERVISOR_SUFFIX, end_orphans
from berth.client.attempt import Attempt, Interrupted, WorkFailed
from berth.client.executor import SHUTDOWN_GRACE_SECONDS

# What the supervisor's interpreter needs to find psutil.
_PYTHON_SETTINGS = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE")


class Gang:
    def __init__(self, attempt: Attempt, mark: str) -> None:
        self._attempt = attempt
        self._mark = mark
        self._supervisors: list[asyncio.subprocess.Process] = []
        self._exits: list[asyncio.Task[tuple[PodFiles, PodStatus]]] = []

    async def run(
        self, program: Program, work: Path, pods: Mapping[PodFiles, dict[str, str]]
    ) -> None:
        """Return if every pod succeeds. Whatever happens, no process is left at the end."""
        try:
            for files, environment in pods.items():
                await self._start(program, work, files, environment)
            running = set(self._exits)
            while running:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                raise_unless_succeeded(self._attempt, (task.result() for task in done))
        finally:
            stopping = asyncio.create_task(self._stop())
            try:
                await asyncio.shield(stopping)
            except asyncio.CancelledError:
                await stopping  # An eviction came while the rest of a failed gang was stopping.
                raise

    async def _start(
        self, program: Program, work: Path, files: PodFiles, environment: dict[str, str]
    ) -> None:
        mark = f"{self._mark}{files.rank}/"
        settings = {name: os.environ[name] for name in _PYTHON_SETTINGS if name in os.environ}
        with files.log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", supervisor.__file__),
                stdin=asyncio.subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=inherited(os.environ) | settings | {MARK: mark + SUPERVISOR_SUFFIX},
                start_new_session=True,
            )
        order = {
            "v": STATUS_VERSION,
            "command": program.command,
            "cwd": str(work / (program.chdir or "")),
            "env": environment | {MARK: mark},
            "status": str(files.status_file),
            "grace": SHUTDOWN_GRACE_SECONDS,
        }
        self._supervisors.append(process)
        self._exits.append(asyncio.create_task(_outlast(process, files, mark)))
        _tell(process, orjson.dumps(order) + b"\n")

    async def _stop(self) -> None:
        """SIGTERM now, and SIGKILL at the deadline or, without an eviction, after a short grace."""
        ended = asyncio.gather(*self._exits)
        overdue = asyncio.create_task(self._attempt.overdue())
        for process in self._supervisors:
            _tell(process, supervisor.TERMINATE)
        grace = SHUTDOWN_GRACE_SECONDS if self._attempt.deadline is None else None
        either: list[asyncio.Future[Any]] = [ended, overdue]
        await asyncio.wait(either, timeout=grace, return_when=asyncio.FIRST_COMPLETED)
        overdue.cancel()
        for process in self._supervisors:
            _tell(process, supervisor.KILL)
        await ended


def raise_unless_succeeded(attempt: Attempt, pods: Iterable[tuple[PodFiles, PodStatus]]) -> None:
    statuses = sorted(pods, key=lambda pod: pod[0])
    for files, status in statuses:
        if status.exit_code and not status.interrupted:
            message = status.message or ""
            if sum(group.count for group in attempt.admission.pod_sets) > 1:
                message = f"rank {files.rank}: {message or 'the command failed'}"
            raise WorkFailed(message, status.exit_code)
    if any(status.interrupted or not status.ended for _, status in statuses):
        raise Interrupted


def _tell(process: asyncio.subprocess.Process, data: bytes) -> None:
    if process.returncode is None and process.stdin and not process.stdin.is_closing():
        process.stdin.write(data)


async def _outlast(
    process: asyncio.subprocess.Process, files: PodFiles, mark: str
) -> tuple[PodFiles, PodStatus]:
    """Wait until nothing is left of a pod, even if its supervisor was killed."""
    code = await process.wait()
    status = files.status()
    # Only Linux lets a supervisor inherit the orphans of its command.
    if code or sys.platform != "linux":
        await end_orphans(mark, [status])
    if not status.ended:
        status.exit_code = 128 - code if code < 0 else code or 1
        status.message = "the command's supervisor died, or could not write its status"
        files.record(status)
    return files, status
