"""Ending processes whose supervisor is dead, or belongs to an agent that is.

They are known by their cgroup, by a mark in their environment, or by a pid together with its start
time. A pid alone may have gone to someone else since.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from berth.agent.runner.cgroups import PodCgroup
from berth.model.pod_status import PodStatus

MARK = "BERTH_PROCESS_MARK"
# The supervisors of Berth 0.1 carry their pod's mark, with this ending.
_SUPERVISOR_SUFFIX = "supervisor"

_LOOK_AGAIN_SECONDS = 0.1
# A process in uninterruptible sleep dies when it wakes, and must not hold the agent up.
_GIVE_UP_SECONDS = 5.0


async def end_orphans(
    mark: str, pods: Sequence[PodStatus], grace: float = 0, spared: tuple[str, ...] = ()
) -> None:
    """Stop the processes of `pods`, all whose mark starts with `mark`, and all their children.

    A mark that starts with one of `spared` does not count.
    """
    await _end(lambda known: _find(mark, spared, pods, known), grace)
    for pod in pods:
        if pod.cgroup:
            await asyncio.to_thread(PodCgroup(pod.cgroup).remove)


async def kill_supervisor(pid: int) -> None:
    """For one that does not obey. It goes last, so that no orphan is lost from sight."""
    with suppress(psutil.Error):
        supervisor = psutil.Process(pid)
        for process in (*await asyncio.to_thread(supervisor.children, True), supervisor):
            with suppress(psutil.Error):
                process.kill()


async def _end(find: Callable[[set[psutil.Process]], set[psutil.Process]], grace: float) -> None:
    loop = asyncio.get_running_loop()
    kill_time = loop.time() + grace
    known: set[psutil.Process] = set()
    while found := await asyncio.to_thread(find, known):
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


def _find(
    mark: str, spared: tuple[str, ...], pods: Sequence[PodStatus], known: set[psutil.Process]
) -> set[psutil.Process]:
    started = {pod.pid: pod.create_time for pod in pods}
    confined = {pid for pod in pods for pid in PodCgroup(pod.cgroup).members()}
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process in found or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if (
                process in known
                or started.get(pid) == process.create_time()
                or pid in confined
                or _is_marked(process, mark, spared)
            ):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}


def _is_marked(process: psutil.Process, mark: str, spared: tuple[str, ...]) -> bool:
    found = process.environ().get(MARK, "")
    return found.startswith(mark) and not found.startswith(spared)


def _terminate_unsupervised(processes: set[psutil.Process]) -> None:
    """A supervisor that lives has sent SIGTERM already, and a second could spoil a checkpoint."""
    supervised = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.environ().get(MARK, "").endswith(_SUPERVISOR_SUFFIX):
                supervised |= {process, *process.children(recursive=True)}
    for process in processes - supervised:
        with suppress(psutil.Error):
            process.terminate()
