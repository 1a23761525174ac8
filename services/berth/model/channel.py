"""The JSON Lines between the runner and a command that asked for a `runnerChannel`."""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from berth.model.output import MAX_NAMED_FILES

# The variable that names the agent's interpreter, in which Berth can be imported.
PYTHON = "BERTH_PYTHON"


class _Line(Struct, tag_field="type", rename="camel"):
    pass


class Start(_Line, tag="start"):
    """The first line."""

    admission: Raw
    rank: int


class Evicted(_Line, tag="evicted"):
    """It comes before a `stop` whose reason the agent knows."""

    reason: str


class Stop(_Line, tag="stop"):
    """All is killed in so many seconds. Nothing has had SIGTERM yet."""

    seconds: float


class Message(_Line, tag="message"):
    """From the job's owner. One that is repeated has the same `id`."""

    id: str
    text: str


class Outputs(_Line, tag="outputs"):
    """The command's first line: it is ready, and `berth logs` should show these files too."""

    paths: Annotated[list[Annotated[str, Meta(max_length=4096)]], Meta(max_length=MAX_NAMED_FILES)]


class GiveBack(_Line, tag="giveBack"):
    """Have this attempt stopped, and the workload requeued."""


class Terminate(_Line, tag="terminate"):
    """After a `stop`: send SIGTERM to all the pod's processes now."""


ToCommand = Start | Evicted | Stop | Message
FromCommand = Outputs | GiveBack | Terminate
