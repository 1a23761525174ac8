"""Ending processes whose supervisor is dead, or belongs to an agent that is.

They are known by a mark in their environment, or by a pid together with its start time. A pid
alone may have gone to someone else since.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress

import psutil

from berth.agent.runner.directories import PodStatus

MARK = "BERTH_PROCESS_MARK"
SUPERVISOR_SUFFIX = "supervisor"

_LOOK_AGAIN_SECONDS = 0.1
# A process in uninterruptible sleep dies when it wakes, and must not hold the agent up.
_GIVE_UP_SECONDS = 5.0


async def end_orphans(mark: str, pods: Sequence[PodStatus], grace: float = 0) -> None:
    """Stop all whose mark starts with `mark`, the commands of `pods`, and all their children."""
    loop = asyncio.get_running_loop()
    kill_time = loop.time() + grace
    known: set[psutil.Process] = set()
    while found := await asyncio.to_thread(_find, mark, pods, known):
        if loop.time() > kill_time + _GIVE_UP_SECONDS:
            return
        if loop.time() >= kill_time:
            for process in found:
                with suppress(psutil.Error):
                    process.kill()
        elif not known:
            _terminate_unsupervised(found)
        known |= found
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)


def _find(mark: str, pods: Sequence[PodStatus], known: set[psutil.Process]) -> set[psutil.Process]:
    started = {pod.pid: pod.create_time for pod in pods}
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process in found or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if (
                process in known
                or started.get(pid) == process.create_time()
                or process.environ().get(MARK, "").startswith(mark)
            ):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}


def _terminate_unsupervised(processes: set[psutil.Process]) -> None:
    """A supervisor that lives has sent SIGTERM already, and a second could spoil a checkpoint."""
    supervised = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.environ().get(MARK, "").endswith(SUPERVISOR_SUFFIX):
                supervised |= {process, *process.children(recursive=True)}
    for process in processes - supervised:
        with suppress(psutil.Error):
            process.terminate()
