"""The process that a job begins with: its script, or the command of an `srun` from outside."""

import asyncio
import fcntl
import os
import struct
import sys
import termios
from contextlib import suppress

from berth.slurm.job.allocation import Allocation, prefixed
from berth.slurm.job.node import Node
from berth.slurm.job.processes import Child, Feed, open_output, output_of, write_all
from berth.slurm.job.streams import Merger

_END_OF_INPUT = b"\x04"
_SRUN = "from berth.slurm.main import main; main('srun')"


class Script:
    """Making one opens its files, and raises `OSError`."""

    def __init__(self, allocation: Allocation, node: Node) -> None:
        self._allocation, self._node, self._spec = allocation, node, allocation.spec
        self._merger = Merger()
        self._feed: Feed | None = None
        # Our ends of its output, by stream.
        self._pipes: dict[int, int] = {}
        self.files: list[str] = []
        self.child: Child | None = None
        opening = {"batch": self._open_files, "srun": self._open_pipes, "pty": self._open_terminal}
        self._streams = opening[self._spec.kind]()

    def start(self, variables: dict[str, str]) -> None:
        spec, node, program = self._spec, self._node, self._spec.program()
        first = dict.fromkeys(("NODEID", "PROCID", "LOCALID", "GTIDS"), 0)
        own = prefixed({**first, "CPUS_ON_NODE": spec.cpus_per_node})
        if spec.kind == "batch":
            own["ENVIRONMENT"] = "BATCH"
        env = node.environment(program.env, variables | own, node.gpus)
        command = [*self._interpreter(program.script), *program.arguments]
        is_pty = spec.kind == "pty"
        self.child = Child(command, env, spec.chdir, spec.umask, self._streams, has_terminal=is_pty)
        if self._pipes:
            for descriptor in set(self._streams):
                os.close(descriptor)

    async def wait(self) -> int:
        child = self.child
        assert child

        async def relay(stream: int) -> None:
            async for data in output_of(self._pipes[stream], child.ended):
                write_all(1, self._merger.merge(stream, data))

        await asyncio.gather(*map(relay, self._pipes))
        return await child.ended

    def feed(self, data: bytes) -> None:
        if self._feed:
            self._feed.write(data or (_END_OF_INPUT if self._spec.kind == "pty" else b""))

    def complain(self, problem: str) -> None:
        """On the job's standard error."""
        line = os.fsencode(f"slurmstepd: error: {problem}\n")
        with suppress(OSError):
            if self._pipes:
                write_all(1, self._merger.merge(2, line))
            else:
                write_all(self._streams[2], line)

    def _interpreter(self, script: bytes) -> list[bytes]:
        """Named here, so that the script may lie on a mount that executes nothing."""
        if self._spec.kind == "srun":
            return [*map(os.fsencode, (sys.executable, "-EPc", _SRUN))]
        if self._spec.kind == "pty":
            return []
        (path := self._node.directory / "slurm_script").write_bytes(script)
        path.chmod(0o700)
        return [*script[2:].partition(b"\n")[0].strip().split(None, 1), bytes(path)]

    def _open_files(self) -> list[int]:
        spec, opened = self._spec, {}

        def named(pattern: str) -> str:
            name = self._allocation.identity.file(pattern, self._node.name)
            return os.path.join(spec.chdir, name)  # noqa: PTH118

        os.stat(spec.chdir)  # noqa: PTH116 Or the output's directories would make it.
        streams = [os.open(named(spec.input or os.devnull), os.O_RDONLY)]
        for path in (
            named(each or spec.output or os.devnull) for each in (spec.output, spec.error)
        ):
            if path not in opened:
                opened[path] = open_output(path, appends=spec.appends)
            streams.append(opened[path])
        self.files = [os.fsencode(path).decode(errors="replace") for path in opened]
        return streams

    def _open_pipes(self) -> list[int]:
        (stdin, feed), (output, stdout), (error, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._feed, self._pipes = Feed(feed), {1: output, 2: error}
        return [stdin, stdout, stderr]

    def _open_terminal(self) -> list[int]:
        ours, theirs = os.openpty()
        rows, columns = self._spec.terminal or (24, 80)
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self._feed, self._pipes = Feed(os.dup(ours)), {1: ours}
        return [theirs] * 3
