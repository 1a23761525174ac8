"""What is known of a pod on its node, as the file beside its log has it."""

from typing import Literal

from msgspec import Struct

STATUS_VERSION = 1


class PodStatus(Struct, rename="camel"):
    v: int = STATUS_VERSION
    # Of the admission, since an id may be used again.
    seq: int | None = None
    # Set before the command can have run.
    supervisor: int | None = None
    pid: int | None = None
    create_time: float | None = None
    # The pod's directory in each hierarchy, by controller.
    cgroup: dict[str, str] = {}
    # The files that its output goes to in place of the log.
    outputs: list[str] = []
    # If the command has one. It is open once the command has named its `outputs`.
    channel: Literal["opening", "open"] | None = None
    exit_code: int | None = None
    message: str | None = None
    reason: Literal["OutOfMemory", "NodeFault"] | None = None
    # It was told to stop before it ended.
    interrupted: bool = False
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None

    @property
    def ended(self) -> bool:
        return self.interrupted or self.exit_code is not None
