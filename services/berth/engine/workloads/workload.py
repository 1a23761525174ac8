"""A live workload: its stored progress, and what the engine derives from it."""

from collections import deque
from collections.abc import Container, Hashable
from heapq import heapify, heappop, heappush
from operator import attrgetter
from types import MappingProxyType

from msgspec import Raw, Struct
from msgspec.structs import replace

from berth.engine.fleet.node import Loads
from berth.engine.quota.accounts import Demand
from berth.engine.support.conditions import ALWAYS, Condition
from berth.engine.workloads.shape import Shape
from berth.model.decisions import PodsByNode
from berth.model.events import NO_PAYLOAD, Adopted, Submitted
from berth.model.limits import to_millis
from berth.model.state import Progress, Run
from berth.model.status import WaitReason

NO_DEMAND: Demand = MappingProxyType({})
# Later than any place in line.
LAST_RANK = 1 << 130
_FEW = 12
# All of a submission but what tells like workloads apart.
_common_fields = attrgetter(*sorted({*Submitted.__struct_fields__} - {"id", "name", "payload"}))


def rank_of(priority: int, arrival: int) -> int:
    """A place in line. Lower is sooner."""
    return (-priority << 48) + arrival


class Terms(Struct, frozen=True, gc=False):
    """What a priority class gives its work."""

    preemptible: bool = True
    grace: int = 0


class Workload(Progress, kw_only=True):
    # Far back in line, like workloads share one that has no id, name or payload: see `submission`.
    spec: Submitted | Adopted
    name: str | None
    # Kept here only while its `spec` is shared. It is empty if there is none.
    payload: bytes | None = None
    # Its submission's, as the limits in bytes count it.
    size: int
    terms: Terms = Terms()
    # While it is in line.
    rank: int = 0
    group: "Group | None" = None
    # While it has a run: what that takes of quota and of nodes.
    demand: Demand = NO_DEMAND
    loads: Loads = ()
    # How many nodes that run is on, once a report has needed to know.
    node_count: int = 0

    def __repr__(self) -> str:
        return f"Workload({self.id!r}, {self.phase.name})"

    def __lt__(self, other: object) -> bool:
        """A task that has been woken twice meets its earlier self in a heap, at the same rank."""
        return False

    @property
    def current(self) -> Run:
        assert self.run is not None, f"{self} has no attempt"
        return self.run

    def own_obstacle(self, lifted: Container[str] = ()) -> WaitReason | None:
        """What makes it ineligible, its array aside."""
        if (waits := self.waits) is None:
            return None
        if waits.gates and not all(gate in lifted for gate in waits.gates):
            return WaitReason.GATED
        if waits.unmet:
            return WaitReason.AWAITING_DEPENDENCY
        return None if waits.not_before is None else WaitReason.NOT_BEFORE_TIME

    def preferred_waits(self) -> list[int]:
        """How long each pod set that has a topology insists on its preferred level."""
        wishes = [pods.topology for pods in self.spec.pod_sets]
        return [to_millis(wish.preferred_wait_seconds) for wish in wishes if wish]

    def owner(self) -> str:
        """Its user or, where it names none, its queue."""
        return self.spec.user or f"\n{self.queue_name}"

    def index(self) -> int | None:
        """Of a task, which shares its array's submission."""
        return int(self.id[len(self.spec.id) + 1 :]) if self.is_task() else None

    def is_task(self) -> bool:
        return self.spec.array is not None and self.id != self.spec.id

    def submission(self) -> Submitted | Adopted:
        if self.payload is None:
            return self.spec
        payload = Raw(self.payload) if self.payload else NO_PAYLOAD
        return replace(self.spec, id=self.id, name=self.name, payload=payload)

    def leave_group(self) -> None:
        self.group = None
        if self.payload is not None:
            self.spec, self.payload = self.submission(), None

    def sent_digest(self) -> int:
        if self.spec.array is not None and (index := self.index()) is not None:
            return self.spec.task(index).digest()
        return self.submission().digest() if self.digest is None else self.digest

    def drop_derived(self) -> None:
        """Forget what followed from its run."""
        self.demand, self.loads, self.node_count = NO_DEMAND, (), 0

    def nodes(self) -> PodsByNode:
        pods: PodsByNode = {}
        for node, load in self.loads:
            pods[node.name] = pods.get(node.name, 0) + load.count
        return pods

    def expendability(self) -> int:
        """Its place in victim order, highest first: the lowest priority, then the newest."""
        run = self.run
        assert run is not None, f"{self} has no attempt"
        return (-self.priority << 128) + (run.time << 64) + run.order

    def release_by(self, start: int) -> int | None:
        """The latest that its resources are free again, if it starts at `start`."""
        return None if self.runtime_limit is None else start + self.runtime_limit + self.terms.grace


class Group:
    """Waiting workloads that differ in nothing that a rule reads, but their place in line."""

    __slots__ = (
        "_heap",
        "_in_order",
        "_priority",
        "_spec",
        "first",
        "key",
        "reason",
        "shape",
        "size",
        "until",
    )

    def __init__(self, key: Hashable, shape: Shape, first: Workload) -> None:
        self.key = key
        self.shape = shape
        self.first = first
        self.size = 1
        # From its last refusal: why, and for each of its shape's `minimums` what it waits for.
        self.reason: WaitReason | None = shape.hopeless
        self.until: list[Condition] | None = None
        # Most come in order and with one priority, and then need no entry in the heap. In both,
        # those that have left stay until they reach the front, or are too many.
        self._heap = [(first.rank, first)]
        self._in_order: deque[Workload] | None = None
        self._priority = first.priority
        self._spec: Submitted | None = None
        first.group = self

    def add(self, workload: Workload) -> None:
        workload.group = self
        self.size += 1
        if self.size > _FEW and type(spec := workload.spec) is Submitted:
            self._share(workload, spec)
        in_order = self._in_order
        if not in_order and self.size > _FEW:
            self._in_order, self._priority = deque([workload]), workload.priority
        elif (
            in_order
            and workload.priority == self._priority
            and workload.arrival > in_order[-1].arrival
        ):
            in_order.append(workload)
        else:
            heappush(self._heap, (workload.rank, workload))
        if workload.rank < self.first.rank:
            self.first, self.until = workload, None

    def remove(self, workload: Workload) -> None:
        workload.leave_group()
        self.size -= 1
        if not self.size:
            return
        heap, in_order = self._heap, self._in_order
        if len(heap) > 2 * self.size + _FEW:
            heap[:] = dict(filter(self._holds, heap)).items()
            heapify(heap)
        while heap and not self._holds(heap[0]):
            heappop(heap)
        if in_order:
            if len(in_order) > 2 * self.size + _FEW:
                in_order = self._in_order = deque(filter(self._is_in_order, in_order))
            while in_order and not self._is_in_order(in_order[0]):
                in_order.popleft()
        self.first = (
            in_order[0] if in_order and not (heap and heap[0][0] < in_order[0].rank) else heap[0][1]
        )

    def listing(self) -> tuple[list[Condition], list[Demand] | None]:
        """What it waits for, each with the least that it would then take, if that is known."""
        if self.until is None:
            return [] if self.shape.hopeless else [ALWAYS], None
        return self.until, [choice.demand for choice in self.shape.minimums]

    def members(self) -> set[Workload]:
        in_heap = {entry[1] for entry in self._heap if self._holds(entry)}
        return in_heap.union(filter(self._is_in_order, self._in_order or ()))

    def _share(self, workload: Workload, spec: Submitted) -> None:
        """A submission of its own would be a third of a waiting workload's memory."""
        if spec.array is not None or spec.after:
            return
        if self._spec is None or _common_fields(spec) != _common_fields(self._spec):
            self._spec = replace(spec, id="", name=None, payload=NO_PAYLOAD)
        workload.payload = b"" if spec.payload is NO_PAYLOAD else bytes(spec.payload)
        workload.spec = self._spec

    def _holds(self, entry: tuple[int, Workload]) -> bool:
        return entry[1].group is self and entry[1].rank == entry[0]

    def _is_in_order(self, workload: Workload) -> bool:
        return workload.group is self and workload.priority == self._priority
