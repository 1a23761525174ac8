"""What a job's payload tells its nodes."""

import zlib
from typing import Literal

import msgspec
from msgspec import Struct

# The variable that leads `srun` to its job.
CONTACT = "BERTH_SLURM_JOB"


class _Part(Struct, rename="camel", omit_defaults=True, kw_only=True):
    pass


class TaskShape(_Part, kw_only=True):
    """What is None was not asked for."""

    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    gpus_per_task: int | None = None
    tasks_per_gpu: int | None = None


class EarlySignal(_Part, kw_only=True):
    number: int
    seconds: int
    to_script: bool = False


class Program(Struct, array_like=True):
    """Bytes, since neither a script nor a variable need be UTF-8."""

    script: bytes
    arguments: list[bytes]
    env: dict[bytes, bytes]

    def packed(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self))


class JobSpec(_Part, kw_only=True):
    # `srun` has one step in the place of a script, and `pty` a command with a terminal.
    kind: Literal["batch", "srun", "pty"]
    # By which its nodes and its `srun`s know each other.
    secret: str
    packed: bytes
    chdir: str
    umask: int
    cpus_per_node: int
    shape: TaskShape
    # The SLURM_ variables that are known before it has nodes.
    variables: dict[str, str]
    output: str | None = None
    error: str | None = None
    input: str | None = None
    appends: bool = False
    may_requeue: bool = True
    signal: EarlySignal | None = None
    time_limit: float | None = None
    # Rows and columns.
    terminal: tuple[int, int] | None = None

    def program(self) -> Program:
        return msgspec.msgpack.decode(zlib.decompress(self.packed), type=Program)


def deal(tasks: int, room: list[int]) -> list[int]:
    """How many each node gets: as evenly as their room allows, and the first get any odd ones."""
    counts, left = [0] * len(room), min(tasks, sum(room))
    while left:
        open_ = [place for place, most in enumerate(room) if counts[place] < most]
        each = max(1, left // len(open_))
        for place in open_:
            more = min(each, room[place] - counts[place], left)
            counts[place] += more
            left -= more
    return counts
