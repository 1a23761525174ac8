"""Reading what a pod has written: the question to its node, the answer, and a reader's stream."""

from typing import Annotated

from msgspec import Meta

from berth.model.decisions import Output
from berth.model.limits import Count, Name, NodeName
from berth.model.open_enum import OpenEnum
from berth.model.status import View

MIN_CHUNK_BYTES = 256
MAX_CHUNK_BYTES = 256 << 10
MAX_WAIT_SECONDS = 30
MAX_LINES = 10_000
# A job can name one file for standard output, and one for standard error.
MAX_NAMED_FILES = 2
# So that it fits one atomic write to a pipe.
MAX_MESSAGE_LENGTH = 3000

Lines = Annotated[int, Meta(ge=0, le=MAX_LINES)]
# Printable ASCII with no quote or backslash, which JSON would make longer.
MessageText = Annotated[str, Meta(max_length=MAX_MESSAGE_LENGTH, pattern=r"^[ !#-\[\]-~]*\Z")]


class OutputRequested(Output, tag="output.requested", kw_only=True):
    """Asks a node's agent for one chunk of what a pod has written."""

    request_id: Name
    node: NodeName
    id: Name
    admission_seq: Count
    attempt: Count
    rank: Count = 0
    # 0 is the pod's log. 1 and 2 are the files that its payload names.
    file: Annotated[int, Meta(ge=0, le=MAX_NAMED_FILES)] = 0
    # Without it, the file is read from its start, or from its last `tail` bytes or `lines`.
    offset: Count | None = None
    tail: Count | None = None
    lines: Lines | None = None
    max_bytes: Annotated[int, Meta(ge=MIN_CHUNK_BYTES, le=MAX_CHUNK_BYTES)] = MAX_CHUNK_BYTES
    # The longest to wait for the pod to start, or for more than `offset` bytes.
    wait_seconds: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 0
    # For a command with a `runnerChannel`. Nothing is read then.
    message: MessageText | None = None


class OutputState(OpenEnum):
    # The node has no files of this pod: not yet, or no longer.
    ABSENT = "Absent"
    RUNNING = "Running"
    ENDED = "Ended"
    REFUSED = "Refused"


class OutputRead(Output, tag="output.read", kw_only=True):
    """The answer to an `output.requested`."""

    request_id: Name
    node: NodeName
    state: OutputState
    data: bytes = b""
    # Where to go on, and where the file ends for now.
    offset: Count = 0
    size: Count = 0
    # How many files the pod writes to beside its log.
    files: Annotated[int, Meta(ge=0, le=MAX_NAMED_FILES)] = 0
    # Of such a file. Pods that share one give the same.
    file_id: Name | None = None
    # Why it was refused.
    message: Annotated[str, Meta(max_length=1000)] | None = None
    # The request's `message` has reached the pod's supervisor.
    delivered: bool = False


class JobMessage(View, kw_only=True):
    text: MessageText


class Delivery(View, kw_only=True):
    node: str


class OutputQuery(View, kw_only=True):
    attempt: Annotated[int, Meta(ge=1, le=(1 << 63) - 1)] | None = None
    rank: Count | None = None
    # Wait for the start, and go on until the workload has finished.
    follow: bool = False
    # Of what each file has so far, only the last bytes or lines.
    tail: Count | None = None
    lines: Lines | None = None


class OutputChunk(View, tag="chunk", kw_only=True):
    id: str
    attempt: int
    rank: int
    node: str
    data: bytes
    # The stream has more than one pod of this workload.
    several: bool = False


class OutputNote(View, tag="note", kw_only=True):
    id: str
    note: str
    # It tells of output that was asked for, and that the stream will not have.
    missing: bool = False


OutputLine = OutputChunk | OutputNote
