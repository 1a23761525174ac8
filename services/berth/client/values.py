"""What the public API returns: plain values, with amounts in base units and payloads parsed."""

from sys import intern
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec
from msgspec import Struct

from berth.model import decisions
from berth.model.errors import BerthError
from berth.model.indexes import Indexes
from berth.model.limits import FORMAT_VERSION
from berth.wire.codec import encode

if TYPE_CHECKING:
    from berth.model.waits import WaitResult

End = decisions.Finished | decisions.ArrayFinished | decisions.Rejected


class Pod(Struct, frozen=True):
    """One pod of an admission. `node` and `devices` are known only under placement."""

    rank: int
    pod_set: str
    node: str | None
    devices: dict[str, list[int]]


class PodSet(Struct, frozen=True, rename="camel"):
    """Identical pods as they were admitted. `requests` are per pod: cores, bytes, devices."""

    name: str
    count: int
    requests: dict[str, int | float]
    flavors: dict[str, str]
    node_selector: dict[str, str]
    tolerations: list[dict[str, str]]
    nodes: dict[str, int] = {}
    devices: dict[str, list[list[int]]] = {}
    node_affinity: list[list[dict[str, Any]]] = []
    one_per_node: bool = False
    topology_level: str | None = None
    topology_path: list[str] = []


class Admission(Struct, frozen=True, rename="camel"):
    """Leave to run one attempt of a workload. `time` is in epoch milliseconds."""

    id: str
    attempt: int
    queue: str
    namespace: str
    name: str
    priority: int
    seq: int
    time: int
    borrowing: bool
    pod_sets: list[PodSet]
    payload: Any
    master_address: str | None = None
    user: str | None = None
    # Of a task: its array's id.
    array: str | None = None
    index: int | None = None

    @classmethod
    def of(cls, admitted: decisions.Admitted) -> Self:
        return msgspec.json.decode(encode(admitted), type=cls)

    @property
    def pod_count(self) -> int:
        return sum(group.count for group in self.pod_sets)

    def pods(self) -> list[Pod]:
        """Every pod, in the order of their ranks."""
        pods: list[Pod] = []
        for group in self.pod_sets:
            nodes = [node for node, count in group.nodes.items() for _ in range(count)]
            for index in range(group.count):
                devices = {name: indexes[index] for name, indexes in group.devices.items()}
                pods.append(Pod(len(pods), group.name, nodes[index] if nodes else None, devices))
        return pods


class Result(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """How a workload or an array ended. `attempt` is 0 if it never ran, and for an array.

    `reason` is a rejection's, a failure's such as `OutOfMemory`, or Berth's own for a cancel.
    """

    id: str
    outcome: Literal["Succeeded", "Failed", "Cancelled", "Evicted", "Rejected"]
    attempt: int
    exit_code: int | None = None
    reason: str | None = None
    message: str | None = None
    # Of a task: its array's id.
    array: str | None = None
    index: int | None = None
    # Of an array: the indexes of the tasks that did not succeed.
    unsuccessful: tuple[int, ...] = ()

    @classmethod
    def of(cls, end: End) -> Self:
        if isinstance(end, decisions.Rejected):
            return cls(end.id, "Rejected", 0, reason=end.reason.value, message=end.message)
        outcome: Any = end.outcome.value
        if isinstance(end, decisions.ArrayFinished):
            return cls._of_array(end, outcome)
        return cls(
            end.id,
            outcome,
            end.attempt,
            end.exit_code,
            end.reason,
            end.message,
            end.array,
            end.index,
        )

    @classmethod
    def of_wait(cls, end: "WaitResult") -> Self:
        # The many tasks of an array then share these.
        outcome: Any = intern(end.outcome or "")
        if end.counts is not None:
            return cls._of_array(end, outcome)
        array = end.array and intern(end.array)
        return cls(
            end.id, outcome, end.attempt, end.exit_code, end.reason, end.message, array, end.index
        )

    @classmethod
    def _of_array(cls, end: "decisions.ArrayFinished | WaitResult", outcome: Any) -> Self:
        message = f"{end.counts}, as {end.message}" if end.message else str(end.counts)
        indexes = tuple(Indexes(end.unsuccessful)) if end.unsuccessful else ()
        return cls(end.id, outcome, 0, None, end.reason, message, unsuccessful=indexes)

    @property
    def succeeded(self) -> bool:
        return self.outcome == "Succeeded"

    def __str__(self) -> str:
        verb = self.outcome.lower()
        text = f"{self.id} {verb if self.outcome in ('Succeeded', 'Failed') else f'was {verb}'}"
        if self.exit_code:
            text += f" with exit code {self.exit_code}"
        return f"{text}: {self.message}" if self.message else text


class Decision(Struct, frozen=True):
    """One decision. `fields` is its whole JSON object, and `id` is None if it is about a config."""

    type: str
    seq: int
    time: int
    id: str | None
    fields: dict[str, Any]

    @classmethod
    def read(cls, data: bytes) -> Self:
        fields = {"v": FORMAT_VERSION} | msgspec.json.decode(data)
        id = fields["id"] if isinstance(fields.get("id"), str) else None
        return cls(fields["type"], fields["seq"], fields["time"], id, fields)


class Output(Struct, frozen=True):
    """A piece of what one pod's command wrote."""

    attempt: int
    rank: int
    data: bytes


class NotAdmitted(BerthError):
    """The workload ended without an admission to return. `result` says how."""

    def __init__(self, result: Result) -> None:
        super().__init__(str(result))
        self.result = result
