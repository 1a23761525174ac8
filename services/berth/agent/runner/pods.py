"""The pods of one attempt on this node, which start together and fail together."""

import asyncio
import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from berth.agent.runner.order import Order
from berth.agent.runner.orphans import MARK, end_orphans, kill_supervisor
from berth.agent.runner.supervisors import Supervisors
from berth.client.execution.backend import Exit
from berth.client.execution.executor import SHUTDOWN_GRACE_SECONDS
from berth.client.output.pod_files import PodFiles
from berth.model.pod_status import PodStatus
from berth.runtime.tasks import readable

# How long after its time to kill a supervisor is taken to be stuck, or suspended by its own job.
_OVERDUE_SECONDS = 5.0


class Pod:
    """A pod under a supervisor, which this agent started or has taken over."""

    def __init__(self, files: PodFiles, mark: str, control: int) -> None:
        self.files = files
        self.mark = mark
        self._control = control
        self._own: tuple[Supervisors, socket.socket] | None = None
        self._overdue: asyncio.TimerHandle | None = None
        self._force: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, supervisors: Supervisors, order: Order, *, keep: bool) -> "Pod":
        """With `keep` the supervisor can write to its own pipe, and so never sees it end."""
        path = order.files.control_pipe
        os.mkfifo(path, 0o600)
        theirs = os.open(path, (os.O_RDWR if keep else os.O_RDONLY) | os.O_NONBLOCK)
        try:
            pod = cls(order.files, order.env[MARK], os.open(path, os.O_WRONLY | os.O_NONBLOCK))
            try:
                pod._own = supervisors, await supervisors.assign(order, theirs)
            except BaseException:
                os.close(pod._control)
                raise
        finally:
            os.close(theirs)
        return pod

    @classmethod
    def take_over(cls, files: PodFiles, mark: str) -> "Pod | None":
        """None if it has no supervisor any more: a pipe that nobody reads cannot be opened."""
        try:
            return cls(files, mark, os.open(files.control_pipe, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return None

    @property
    def is_stopping(self) -> bool:
        return self._overdue is not None

    def tell(self, line: bytes) -> None:
        """Only for a command with a channel: the supervisor of another may be too old for it."""
        if self._control >= 0:
            with suppress(OSError):
                os.write(self._control, line + b"\n")

    def stop(self, seconds: float) -> None:
        """SIGTERM now, if it has had none, and SIGKILL within `seconds`."""
        if self._control < 0:
            return
        with suppress(OSError):
            os.write(self._control, f"{seconds}\n".encode())
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds + _OVERDUE_SECONDS
        if self._overdue is None or due < self._overdue.when():
            if self._overdue:
                self._overdue.cancel()
            self._overdue = loop.call_at(due, self._use_force)

    async def wait(self) -> PodStatus:
        """Until nothing is left of it, even if its supervisor was killed. Cancelled, it lets go."""
        try:
            # The writing end of a pipe wakes a reader when the other end closes.
            await readable(self._own[1].fileno() if self._own else self._control)
        finally:
            self.detach()
        with suppress(OSError):
            os.unlink(self.files.control_pipe)  # noqa: PTH108
        status = self.files.status()
        if status.ended:
            return status
        await end_orphans(self.mark, [status])
        if self.is_stopping:
            status.interrupted = True
        elif status.supervisor is None and not os.access(self.files.log, os.F_OK):
            status.exit_code, status.reason = 1, "NodeFault"
            status.message = f"no supervisor could start and write to {self.files.log.parent}"
        else:
            status.exit_code = 1
            status.message = "the command's supervisor died, or could not write its status"
        with suppress(OSError):
            self.files.record(status)
        return status

    def detach(self) -> None:
        if self._control < 0:
            return
        os.close(self._control)
        self._control = -1
        if self._overdue:
            self._overdue.cancel()
        if self._own and self._force:
            self._own[1].close()
        elif self._own:
            self._own[0].release(self._own[1])

    def _use_force(self) -> None:
        status = self.files.status()
        if status.supervisor and not status.ended:
            self._force = asyncio.create_task(kill_supervisor(status.supervisor))


class Gang:
    """`ended` has, by rank, the pods that were over before this agent knew them."""

    def __init__(self, pods: Sequence[Pod], ended: dict[int, PodStatus], *, is_alone: bool) -> None:
        self.pods = pods
        self._statuses = ended
        self._is_alone = is_alone
        self.task = asyncio.create_task(self._watch())

    def stop(self, seconds: float) -> None:
        for pod in self.pods:
            pod.stop(seconds)

    async def _watch(self) -> Exit:
        if not all(map(_succeeded, self._statuses.values())):
            self.stop(SHUTDOWN_GRACE_SECONDS)
        watches = [self._watch_pod(pod) for pod in self.pods]
        await (watches[0] if len(watches) == 1 else asyncio.gather(*watches))
        return self._exit()

    async def _watch_pod(self, pod: Pod) -> None:
        status = self._statuses[pod.files.rank] = await pod.wait()
        # Those that were evicted with it keep the grace that they were given.
        if not _succeeded(status):
            for peer in self.pods:
                if not peer.is_stopping:
                    peer.stop(SHUTDOWN_GRACE_SECONDS)

    def _exit(self) -> Exit:
        statuses = self._statuses
        times = [each.cpu_seconds for each in statuses.values() if each.cpu_seconds is not None]
        peak = max(each.peak_memory_bytes or 0 for each in statuses.values())
        end = Exit(
            "Succeeded", 0, None, None, round(sum(times), 3) if times else None, peak or None
        )
        # In the order of their ends, so the first is the cause and not a consequence.
        failed = [
            item for item in statuses.items() if item[1].exit_code and not item[1].interrupted
        ]
        if failed:
            rank, status = min(failed, key=lambda item: item[1].reason is None)
            message = status.message
            if not self._is_alone:
                message = f"rank {rank}: {message or 'the command failed'}"
            code = None if status.reason == "NodeFault" else status.exit_code
            return end._replace(
                outcome="Failed", exit_code=code, message=message, reason=status.reason
            )
        if all(map(_succeeded, statuses.values())):
            return end
        return end._replace(outcome="Interrupted", exit_code=None)


def _succeeded(status: PodStatus) -> bool:
    return status.exit_code == 0 and not status.interrupted
