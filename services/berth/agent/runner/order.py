"""What the agent hands to a supervisor: all that it needs to run one pod."""

from typing import NamedTuple

from berth.client.output.pod_files import PodFiles


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str
    shell: str


class Limits(NamedTuple):
    # The pod's cgroup in each hierarchy, by controller.
    cgroup: dict[str, str]
    memory_bytes: int | None
    milli_cpus: int | None
    pids: int
    # The minor numbers of the NVIDIA GPUs that are not the pod's.
    denied_gpus: list[int]


class OutputFile(NamedTuple):
    path: str
    # It is emptied if it was last written before this `time.time()`, and otherwise appended to.
    stale_before: float


class Order(NamedTuple):
    files: PodFiles
    seq: int
    command: list[str]
    env: dict[str, str]
    work: str
    log_limit: int
    # How long the pod has to stop when its agent dies.
    grace: float
    chdir: str | None = None
    stdout: OutputFile | None = None
    stderr: OutputFile | None = None
    account: Account | None = None
    limits: Limits | None = None
    # The first line of its channel, if it has one.
    greeting: bytes | None = None
