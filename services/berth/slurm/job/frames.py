"""What the nodes of a job and its `srun`s say to each other."""

from msgspec import Struct

from berth.slurm.job.allocation import Identity
from berth.slurm.job.spec import TaskShape

Address = tuple[str, int]


class Contact(Struct):
    """The file that leads an `srun` to the job's first node."""

    address: Address
    secret: str
    identity: Identity


class _Frame(Struct, tag=True):
    pass


class Join(_Frame):
    """From each other node to the first."""

    place: int
    address: Address


class Signal(_Frame):
    """For the tasks of one step, or from the first node for those of all."""

    number: int


class Terminate(_Frame):
    """From the first node: send the tasks SIGTERM. From another: that node is going away."""


class Requeue(_Frame):
    pass


class Verdict(_Frame):
    """With no `problem`, it is done."""

    problem: str | None = None


class StepRequest(_Frame):
    shape: TaskShape
    # Its tasks were counted by SLURM_NTASKS, which gives way to any option.
    inherits_tasks: bool
    nodes: tuple[int, int] | None
    gpus_per_node: int | None
    gpus: int | None
    required: list[str]
    excluded: list[str]
    first_node: int
    is_cyclic: bool
    overlaps: bool
    overcommits: bool
    is_exact: bool


class Busy(_Frame):
    """The step waits for others to end."""


class Task(Struct):
    rank: int
    # Places in the list of its node's GPUs. None is all of them.
    gpus: list[int] | None


class Share(Struct):
    """A step's part of one node."""

    node: str
    address: Address
    cpus: int
    tasks: list[Task]


class Grant(_Frame):
    """It lasts as long as the connection."""

    step: int
    shares: list[Share]
    # The job's, for a step whose environment has lost them.
    variables: dict[str, str]


class Process(Struct):
    task: Task
    command: list[bytes]
    variables: dict[str, str]
    takes_input: bool


class Launch(_Frame):
    """From `srun` to a node. The tasks are killed if the connection ends."""

    processes: list[Process]
    env: dict[bytes, bytes]
    chdir: bytes
    umask: int


class Input(_Frame):
    """Empty at its end. The next is sent once every node has answered with `Taken`."""

    data: bytes


class Taken(_Frame):
    pass


class Output(_Frame):
    rank: int
    stream: int
    data: bytes


class Exit(_Frame):
    rank: int
    # Below 0 for a signal.
    status: int


Frame = (
    Join
    | Signal
    | Terminate
    | Requeue
    | Verdict
    | StepRequest
    | Busy
    | Grant
    | Launch
    | Input
    | Taken
    | Output
    | Exit
)
