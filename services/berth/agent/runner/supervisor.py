"""The parent of a pod's command. A pod ends only when all that the command started is gone.

Each line on the pod's control pipe tells the supervisor to stop it, and has the seconds that it
may take, or else is JSON for the command's channel. The end of that input means that the agent is
dead, and then the supervisor stops the command by itself. Once the pod's status is final, it closes
the pipe and asks for another order.
"""

import ctypes
import math
import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import psutil

from berth.agent.runner.cgroups import PodCgroup
from berth.agent.runner.channel import Channel
from berth.agent.runner.order import Order
from berth.agent.runner.spawn import STOP_SIGNALS, Refused, explain_exit_127, spawn
from berth.client.output.pod_files import LogWriter
from berth.model.channel import GiveBack, Outputs, Stop
from berth.model.pod_status import PodStatus

_PR_SET_CHILD_SUBREAPER = 36
_CHUNK = 1 << 16
_IDLE_SECONDS = 1.0
# What a command leaves behind has this long to end by itself, and then a grace after SIGTERM.
_LEFTOVER_SECONDS = 1.0
_LEFTOVER_GRACE_SECONDS = 2.0
# One that reads a pipe, as in `exec > >(gzip > log.gz)`, has output to finish.
_PIPE_READER_SECONDS = 30.0
# While killing, look again soon: a process may have forked since the last look.
_KILL_AGAIN_SECONDS = 0.05
_LOOK_FOR_OOM_SECONDS = 0.5
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def serve(agent: socket.socket) -> None:
    """Supervise one pod after another, for as long as they keep coming."""
    os.setsid()
    signals, wakeup = os.pipe()
    os.set_blocking(signals, False)
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    if sys.platform == "linux":
        # Orphans come here and not to init, even those that left the session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    orders = agent.makefile("rb")
    while pipes := socket.recv_fds(agent, 1, 1)[1]:
        os.set_inheritable(pipes[0], False)
        with suppress(BlockingIOError):
            os.read(signals, _CHUNK)  # They were not meant for this pod.
        _Supervision(pickle.load(orders), pipes[0], signals).run()
        os.close(pipes[0])
        agent.sendall(b".")
        if not select.select([agent], [], [], _IDLE_SECONDS)[0]:
            # An order that is already here is still read. A later one fails, and goes to another.
            agent.shutdown(socket.SHUT_RD)


class _Supervision:
    def __init__(self, order: Order, control: int, signals: int) -> None:
        self._order = order
        self._control = control
        self._signals = signals
        self._inputs = [control, signals]
        self._status = PodStatus(seq=order.seq, supervisor=os.getpid())
        self._cgroup: PodCgroup | None = None
        self._channel: Channel | None = None
        self._command = 0
        self._exit_time = math.inf
        self._kill_time = math.inf
        self._oom_look_time = math.inf
        self._terminated = False
        # A command with a channel says when it is time.
        self._owes_sigterm = False
        self._leftovers: set[psutil.Process] = set()
        self._cpu_seconds = 0.0
        self._peak_bytes = 0

    def run(self) -> None:
        status = self._status
        with ExitStack() as stack:
            try:
                self._start(stack)
            except Refused as refusal:
                status.exit_code, status.message = refusal.exit_code, refusal.message
                self._log.write(f"berth: {refusal.message}\n".encode())
            except OSError as error:
                status.exit_code, status.reason = 1, "NodeFault"
                status.message = str(error).encode(errors="replace").decode()
            while self._reap():
                self._listen(self._act())
            if self._command:
                self._conclude()
        with suppress(OSError):
            self._order.files.record(status)

    def _start(self, stack: ExitStack) -> None:
        order, status = self._order, self._status
        status.cgroup = order.limits.cgroup if order.limits else {}
        order.files.record(status)
        owner = order.account.uid if order.account else None
        if owner is not None:
            Path(order.files.status_file).chmod(0o644)  # For `berth logs`, whatever the umask.
        self._log = LogWriter(order.files.log, order.log_limit, owner)
        stack.callback(self._log.close)
        if order.limits:
            self._cgroup = PodCgroup(order.limits.cgroup)
            stack.callback(self._cgroup.remove)
            self._cgroup.create(order.limits)
            self._oom_look_time = time.monotonic() + _LOOK_FOR_OOM_SECONDS
        if order.greeting:
            self._channel, status.channel = Channel(order.greeting), "opening"
            stack.callback(self._channel.close)
            self._inputs.append(self._channel.fileno())
        stdin = self._channel.theirs.fileno() if self._channel else 0
        # A pipe and not the file, which `> /dev/stderr` would empty.
        self._output, pipe = os.pipe()
        stack.callback(os.close, self._output)
        try:
            os.set_blocking(self._output, False)
            self._inputs.append(self._output)
            if owner is not None:
                os.fchown(pipe, owner, -1)  # Opening /dev/stderr needs a right to the pipe.
            self._command, status.outputs = spawn(order, stdin, pipe, self._cgroup)
        finally:
            os.close(pipe)
            if self._channel:
                self._channel.theirs.close()
        # A full disk must not leave the command without a supervisor.
        with suppress(OSError, psutil.Error):
            status.pid = self._command
            status.create_time = psutil.Process(self._command).create_time()
            order.files.record(status)

    def _reap(self) -> bool:
        """Collect the dead, and tell whether anything is left."""
        while True:
            try:
                pid, wait_status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            self._peak_bytes = max(self._peak_bytes, usage.ru_maxrss * _RSS_UNIT)
            if pid == self._command and self._status.exit_code is None:
                self._note_exit(os.waitstatus_to_exitcode(wait_status))

    def _note_exit(self, code: int) -> None:
        status = self._status
        self._exit_time = time.monotonic()
        status.exit_code, status.interrupted = code, self._terminated
        if code < 0:
            status.exit_code = 128 - code
            status.message = f"killed by signal {-code} ({signal.strsignal(-code)})"
        self._send_sigterm()

    def _act(self) -> float:
        """Do what is due, and return the seconds until something else may be."""
        now = time.monotonic()
        if self._cgroup and now >= self._oom_look_time:
            self._oom_look_time = now + _LOOK_FOR_OOM_SECONDS
            # Under cgroup v1 the kernel kills one process, and leaves the rest to go on.
            if self._cgroup.ran_out_of_memory():
                self._kill_time = now
        times = [self._kill_time, self._oom_look_time, now + 3600]
        if now >= self._kill_time:
            self._signal_all(signal.SIGKILL)
        elif not self._terminated:
            times.append(self._clear_leftovers(now))
        return max(_KILL_AGAIN_SECONDS, min(times) - now)

    def _clear_leftovers(self, now: float) -> float:
        """End what a command that has ended left running. Returns when to look again."""
        since = now - self._exit_time
        if since < _LEFTOVER_SECONDS:
            return self._exit_time + _LEFTOVER_SECONDS
        if since >= _PIPE_READER_SECONDS:
            self._terminate(_LEFTOVER_GRACE_SECONDS)
            return self._kill_time
        idle = _without_pipe_readers(psutil.Process().children(recursive=True))
        if since >= _LEFTOVER_SECONDS + _LEFTOVER_GRACE_SECONDS:
            _signal(idle, signal.SIGKILL)
        else:
            _signal(idle - self._leftovers, signal.SIGTERM)
            self._leftovers |= idle
        return now + _LEFTOVER_SECONDS

    def _listen(self, seconds: float) -> None:
        channel = self._channel
        outputs = [channel] if channel and channel.unsent else []
        readable, writable, _ = select.select(self._inputs, outputs, [], seconds)
        for each in writable:
            each.flush()
        for source in readable:
            if channel and source == channel.fileno():
                self._hear_command(channel)
                continue
            try:
                data = os.read(source, _CHUNK)
            except BlockingIOError:  # The control pipe has a new agent.
                continue
            if not data:
                self._inputs.remove(source)
            if source == self._control:
                self._hear_agent(data)
            elif source != self._signals:
                self._log.write(data)
            elif any(number in data for number in STOP_SIGNALS):
                self._terminate(self._order.grace)

    def _hear_agent(self, data: bytes) -> None:
        if not data:
            self._terminate(self._order.grace)
        for line in data.splitlines():
            if not line.startswith(b"{"):
                self._terminate(float(line))
            elif self._channel:
                self._channel.send(line)

    def _hear_command(self, channel: Channel) -> None:
        if (lines := channel.receive()) is None:
            self._inputs.remove(channel.fileno())
            self._channel = None
            self._send_sigterm()
        for line in lines or ():
            if isinstance(line, GiveBack):
                self._terminate(self._order.grace)
            elif not isinstance(line, Outputs):
                self._send_sigterm()
            elif self._status.channel == "opening":
                self._status.channel, self._status.outputs = "open", line.paths
                with suppress(OSError):
                    self._order.files.record(self._status)

    def _terminate(self, grace: float) -> None:
        self._kill_time = min(self._kill_time, time.monotonic() + grace)
        if not self._terminated and self._reap():
            self._terminated = self._owes_sigterm = True
            if self._channel and self._status.exit_code is None:
                self._channel.send(msgspec.json.encode(Stop(grace)))
            else:
                self._send_sigterm()

    def _send_sigterm(self) -> None:
        if self._owes_sigterm:
            self._owes_sigterm = False
            self._signal_all(signal.SIGTERM)

    def _signal_all(self, number: int) -> None:
        """Signal each descendant once. The group is signalled as one, so no fork slips through."""
        if self._cgroup and number == signal.SIGKILL:
            self._cgroup.kill()
        in_group = False
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) == self._command:
                    in_group = True
                else:
                    process.send_signal(number)
        if in_group:
            with suppress(OSError):
                os.killpg(self._command, number)

    def _conclude(self) -> None:
        status, cgroup = self._status, self._cgroup
        # Once, and no more than a pipe holds: a process outside the pod may have been given it.
        with suppress(BlockingIOError):
            self._log.write(os.read(self._output, 1 << 20))
        cpu, peak = (cgroup.cpu_seconds(), cgroup.peak_bytes()) if cgroup else (None, None)
        status.cpu_seconds = round(cpu or self._cpu_seconds, 3)
        status.peak_memory_bytes = peak or self._peak_bytes
        if status.interrupted:
            return
        if cgroup and self._order.limits and cgroup.ran_out_of_memory():
            status.exit_code, status.reason = 128 + signal.SIGKILL, "OutOfMemory"
            limit = self._order.limits.memory_bytes
            bound = f"its limit is {_in_units(limit)}" if limit else "the node had no more"
            cause = (
                f"out of memory: {bound}, and its peak was {_in_units(status.peak_memory_bytes)}"
            )
        elif status.exit_code == 127 and (found := explain_exit_127(self._order)):
            cause = found
        else:
            return
        status.message = cause
        self._log.write(f"berth: {cause}\n".encode())


def _in_units(size: int) -> str:
    power = min(4, max(0, size.bit_length() - 1) // 10)
    return f"{size / 1024**power:.4g}{(' bytes', 'Ki', 'Mi', 'Gi', 'Ti')[power]}"


def _without_pipe_readers(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Those that neither have a pipe for their input, nor descend from one that has."""
    others = set(processes)
    for process in list(others):
        with suppress(OSError, psutil.Error):
            if process in others and _reads_a_pipe(process.pid):
                others -= {process, *process.children(recursive=True)}
    return others


def _reads_a_pipe(pid: int) -> bool:
    return os.readlink(f"/proc/{pid}/fd/0").startswith("pipe:")  # noqa: PTH115


def _signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
