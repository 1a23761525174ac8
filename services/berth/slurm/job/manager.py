"""The command of each of a job's pods. The first runs the script, and the others wait for steps."""

import asyncio
import binascii
import errno
import os
import signal
import socket
import time
from abc import ABC, abstractmethod
from collections import deque
from pathlib import Path

import msgspec

from berth.backoff import Backoff
from berth.model import channel
from berth.runtime.address import LOOPBACK
from berth.runtime.clock import wall_clock
from berth.slurm.endings import PREEMPTIONS
from berth.slurm.job import frames, streams
from berth.slurm.job.allocation import Allocation
from berth.slurm.job.frames import Address
from berth.slurm.job.link import Link, connect, listen
from berth.slurm.job.node import Node
from berth.slurm.job.script import Script
from berth.slurm.job.step_scheduler import StepScheduler
from berth.slurm.times import moment

# The job's own programs may take MASTER_PORT, so this is the port that many below it.
_PORT_OFFSET = 10_000
_JOIN_SECONDS = 120.0
_JOIN_AGAIN = Backoff(0.05, 1.0)
# Whoever asked to be requeued has this long to hear the answer.
_REQUEUE_SECONDS = 1.0
# A script has this long to set its trap.
_TRAP_SECONDS = 2.0
# Slurm looks this often, and short jobs count on it: submitit asks for 90 s of even one minute.
_SLURM_LATENESS_SECONDS = 30.0
_FINAL_REASONS = "Cancelled", "RuntimeExceeded", "GangFailed"
_LONGEST_LINE = 16 << 20
_CAUSES = {
    "Cancelled": "",
    "RuntimeExceeded": " DUE TO TIME LIMIT",
    "Requeued": " DUE TO JOB REQUEUE",
    **dict.fromkeys(PREEMPTIONS, " DUE TO PREEMPTION"),
}
_OTHER_CAUSE = " DUE TO NODE FAILURE"

_decode = msgspec.json.Decoder(channel.ToCommand).decode


class CannotStart(Exception):
    pass


async def manage(directory: Path) -> int:
    """Returns the script's exit status, which is below 0 for a signal."""
    line = socket.socket(fileno=0)
    reader, writer = await asyncio.open_connection(sock=line, limit=_LONGEST_LINE)
    start = msgspec.json.decode(await reader.readline(), type=channel.Start)
    allocation = Allocation.read(start.admission)
    os.umask(allocation.spec.umask)
    node = Node(allocation.nodes[start.rank], directory)
    manager = (_Other if start.rank else _First)(allocation, node, writer)
    hearing = asyncio.create_task(manager.hear(reader))
    try:
        return await manager.run(start.rank)
    finally:
        hearing.cancel()
        node.signal_tasks(signal.SIGKILL)


class _Manager(ABC):
    def __init__(self, allocation: Allocation, node: Node, runner: asyncio.StreamWriter) -> None:
        self._allocation, self._node, self._runner = allocation, node, runner
        self._spec = allocation.spec
        self._reason = ""
        self._stopping = asyncio.Event()
        self._first: Address = LOOPBACK, 0
        if len(allocation.nodes) > 1:
            self._first = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]) - _PORT_OFFSET

    @abstractmethod
    async def run(self, place: int) -> int: ...

    async def hear(self, runner: asyncio.StreamReader) -> None:
        heard: deque[str] = deque(maxlen=1000)
        while line := await runner.readline():
            match _decode(line):
                case channel.Evicted(reason):
                    self._reason = self._reason or reason
                case channel.Stop(seconds):
                    self._stopping.set()
                    asyncio.get_running_loop().call_later(self._stop(seconds), self._terminate)
                case channel.Message(id, text) if id not in heard:
                    heard.append(id)
                    self._obey(*text.partition(" ")[::2])

    @abstractmethod
    def _stop(self, seconds: float) -> float:
        """Returns how long SIGTERM can wait."""

    def _obey(self, order: str, argument: str) -> None:
        """Only the first node is sent any."""
        return

    @abstractmethod
    def _terminate(self) -> None: ...

    def _tell(self, line: channel.FromCommand) -> None:
        self._runner.write(msgspec.json.encode(line) + b"\n")

    def _write_contact(self) -> None:
        contact = frames.Contact(self._first, self._spec.secret, self._allocation.identity)
        self._node.contact_file.write_bytes(msgspec.json.encode(contact))


class _Other(_Manager):
    _to_first: Link | None = None

    async def run(self, place: int) -> int:
        self._tell(channel.Outputs([]))
        if (first := await self._reach_first()) is None:
            return 0
        self._write_contact()
        address = await listen((first.own_host, 0), self._spec.secret, self._serve)
        first.post(frames.Join(place, address))
        self._to_first = first
        while frame := await first.receive():
            if isinstance(frame, frames.Signal):
                self._node.signal_tasks(frame.number)
            else:
                self._terminate()
        return 0

    def _stop(self, seconds: float) -> float:
        """If only this node is stopping, the script must not take the loss for its own failure."""
        if self._to_first and self._reason in ("", "Shutdown"):
            self._to_first.post(frames.Terminate())
        return seconds / 2

    def _terminate(self) -> None:
        """The first node may hear of the end before this one's runner does."""
        if not self._node.is_terminated:
            self._node.is_terminated = True
            self._node.signal_tasks(signal.SIGTERM)

    async def _reach_first(self) -> Link | None:
        deadline, pauses = time.monotonic() + _JOIN_SECONDS, _JOIN_AGAIN.pauses()
        while not self._stopping.is_set():
            try:
                return await connect(self._first, self._spec.secret)
            except OSError as error:
                if time.monotonic() > deadline:
                    raise CannotStart(
                        f"{self._node.name} cannot reach {self._allocation.nodes[0]} at "
                        f"{self._first[0]}, port {self._first[1]}: {error.strerror}. "
                        "Check that agent's --address, and any firewall."
                    ) from None
            await asyncio.sleep(next(pauses))
        return None

    async def _serve(self, link: Link) -> None:
        if isinstance(frame := await link.receive(), frames.Launch):
            await self._node.serve(frame, link)


class _First(_Manager):
    def __init__(self, allocation: Allocation, node: Node, runner: asyncio.StreamWriter) -> None:
        super().__init__(allocation, node, runner)
        self._began = time.time()
        self._variables = allocation.variables(self._began)
        self._steps = StepScheduler(allocation, len(node.gpus), self._variables)
        self._others: list[Link] = []
        self._complete = asyncio.Event()
        self._script: Script | None = None
        self._has_warned = False

    async def run(self, place: int) -> int:
        if not await self._gather_nodes():
            return 0
        try:
            self._script = script = Script(self._allocation, self._node)
            self._tell(channel.Outputs(script.files))
            script.start(self._variables)
        except OSError as error:
            problem = f"{os.fsdecode(error.filename or 'cannot start')}: {error.strerror}"
            if self._script is None:
                raise CannotStart(problem) from None
            self._script.complain(f"execve(): {problem}")
            return error.errno or 1
        if (early := self._spec.signal) and (limit := self._spec.time_limit):
            due = self._began + limit - early.seconds - time.time()
            least = _TRAP_SECONDS if early.seconds < limit else _SLURM_LATENESS_SECONDS
            asyncio.get_running_loop().call_later(max(due, min(least, limit / 2)), self._warn)
        status = await script.wait()
        if self._stopping.is_set():  # A shell dies at once, while its steps may save their work.
            await self._steps.until_none()
        return status

    async def _gather_nodes(self) -> bool:
        """False if the attempt has ended first."""
        try:
            self._first = await listen(self._first, self._spec.secret, self._serve)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise CannotStart(f"cannot listen on {self._first[0]}: {error.strerror}") from None
            self._tell(channel.GiveBack())  # The next attempt has another port.
            await self._stopping.wait()
            return False
        self._write_contact()
        self._note_address(0, self._first)
        waits = [asyncio.create_task(event.wait()) for event in (self._complete, self._stopping)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return not self._stopping.is_set()

    def _note_address(self, place: int, address: Address) -> None:
        self._steps.addresses[place] = address
        if len(self._steps.addresses) == len(self._allocation.nodes):
            self._complete.set()

    async def _serve(self, link: Link) -> None:
        match frame := await link.receive():
            case frames.Launch():
                await self._node.serve(frame, link)
            case frames.StepRequest():
                await self._steps.serve(frame, link)
            case frames.Join(place, address):
                self._others.append(link)
                self._note_address(place, address)
                if await link.receive():
                    self._tell(channel.GiveBack())
                    await link.receive()
            case frames.Requeue() if self._reason in _FINAL_REASONS:
                link.post(frames.Verdict("it was cancelled, or is past its time limit"))
            case frames.Requeue() if self._spec.may_requeue:
                self._obey(streams.REQUEUE, "")
                await self._stopping.wait()
                link.post(frames.Verdict())
            case frames.Requeue():
                link.post(frames.Verdict("it was submitted with --no-requeue"))

    def _obey(self, order: str, argument: str) -> None:
        if order == streams.REQUEUE and self._spec.may_requeue:
            self._reason = self._reason or "Requeued"
            self._tell(channel.GiveBack())
        elif order == streams.INPUT and self._script:
            self._script.feed(binascii.a2b_base64(argument))
        elif argument.isdecimal():
            self._signal(int(argument), order)

    def _signal(self, number: int, whom: str) -> None:
        child = self._script.child if self._script else None
        if child and (whom != streams.TO_STEPS or self._spec.kind == "pty"):
            child.signal(number, with_group=whom != streams.TO_SCRIPT)
        if whom != streams.TO_SCRIPT:
            self._node.signal_tasks(number)
            for other in self._others:
                other.post(frames.Signal(number))

    def _warn(self) -> bool:
        """Send the job's --signal, once. Returns whether anything got it."""
        early, has_warned = self._spec.signal, self._has_warned
        self._has_warned = True
        if early is None or has_warned or not (early.to_script or self._steps.has_any):
            return False
        self._signal(early.number, streams.TO_SCRIPT if early.to_script else streams.TO_STEPS)
        return True

    def _stop(self, seconds: float) -> float:
        if self._script:
            job, node = self._allocation.identity.number, self._node.name
            cause = _CAUSES.get(self._reason, _OTHER_CAUSE)
            when = moment(wall_clock())
            self._script.complain(f"*** JOB {job} ON {node} CANCELLED AT {when}{cause} ***")
        if self._reason == "Requeued":
            return _REQUEUE_SECONDS
        # A job that will run again is warned as before its time limit, and has time to act on it.
        will_return = self._reason not in _FINAL_REASONS
        return seconds / 2 if will_return and self._warn() else 0

    def _terminate(self) -> None:
        self._node.is_terminated = True
        for other in self._others:
            other.post(frames.Terminate())
        self._tell(channel.Terminate())
