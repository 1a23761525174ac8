"""What the index stores. These are arrays, so a change of their order is a new format."""

from functools import lru_cache
from hashlib import blake2b

import msgspec
from msgspec import Struct

from berth.model.config import Config
from berth.model.decisions import AdmittedPodSet, PodsByNode, TaskCounts
from berth.model.quantity import MILLI, Resources

REJECTED = "Rejected"
# The outcome of work whose id came into use again, and whose own end was never read.
UNKNOWN = "Unknown"

# By flavor, and then by resource.
Prices = dict[str, dict[str, float]]

_MAX_CACHED_RESOURCES = 16

pack = msgspec.json.Encoder().encode


class Stored(Struct, array_like=True, gc=False):
    pass


class Head(Stored):
    """How far the index has come."""

    pool: str
    # Offsets count only within a generation. The next begins when their topic is made again.
    generation: int = 0
    # The offset and checksum of the last record, by which its log is known again.
    offset: int = -1
    checksum: int = 0
    seq: int = 0
    missed: int = 0
    # Steady times, as in the recorder: they never go back, and leave out the clock's steps.
    first_time: int | None = None
    time: int = 0
    # What the scheduler's clock is ahead of the steady time.
    skew: int = 0
    # By how much the clock has gone back where no `clockOffset` accounted for it.
    set_back: int = 0
    # The last numbers that were given in `finished` and `runs`.
    finished: int = 0
    runs: int = 0


class Grant(Stored):
    """What an attempt holds, for all its pods. Many are alike, so each is stored once."""

    pods: int
    requests: dict[str, int]
    # (flavor, resource, thousandths): what counts against quota.
    charges: list[tuple[str, str, int]]


class Run(Stored):
    """An attempt."""

    attempt: int
    seq: int
    offset: int
    admitted_time: int
    steady_time: int
    nodes: PodsByNode
    grant: int
    released_time: int | None = None
    reason: str | None = None
    message: str | None = None


class End(Stored):
    outcome: str
    time: int
    reason: str | None = None
    message: str | None = None
    cancelled_by: str | None = None
    by: str | None = None
    exit_code: int | None = None
    forced: bool = False
    # Only if the admission that would name them was never read.
    nodes: PodsByNode | None = None


class Tasks(Stored):
    indexes: str | None = None
    counts: TaskCounts | None = None
    unsuccessful: str | None = None


class Entry(Stored):
    """One use of an id."""

    id: str
    queue: str
    class_: str
    submitted_time: int
    first_seq: int
    last_seq: int
    # None if it is the id.
    name: str | None = None
    user: str | None = None
    priority: int = 0
    # Its beginning was read.
    is_whole: bool = False
    # Of a task.
    array: str | None = None
    index: int | None = None
    # The `first_seq` of its array, which tells that from another use of the same id.
    array_seq: int = 0
    attempt: int = 0
    runs: list[Run] = []
    end: End | None = None
    # Of an array.
    tasks: Tasks | None = None

    def holding(self) -> Run | None:
        return self.runs[-1] if self.runs and self.runs[-1].released_time is None else None

    def end_reason(self) -> str | None:
        """As its last decision says, or else that of the eviction that ended it."""
        end = self.end
        if end is None or end.reason or end.outcome == "Succeeded":
            return end.reason if end else None
        run = self.runs[-1] if self.runs else None
        return run.reason if run and run.released_time == end.time else None

    def last_nodes(self) -> PodsByNode:
        if self.end and self.end.nodes:
            return self.end.nodes
        return self.runs[-1].nodes if self.runs else {}


unpack_entry = msgspec.json.Decoder(Entry).decode


def prices_in(config: Config) -> Prices:
    return {name: flavor.prices for name, flavor in config.flavors.items() if flavor.prices}


_PodShape = tuple[int, Resources, tuple[tuple[str, str], ...]]


def grant_of(pod_sets: tuple[AdmittedPodSet, ...]) -> tuple[int, bytes]:
    """A digest that names it, and the packed grant."""
    if len(pod_sets) == 1 and len(pod_sets[0].requests.pairs) <= _MAX_CACHED_RESOURCES:
        pods = pod_sets[0]
        return _grant_of_one((pods.count, pods.requests, tuple(pods.flavors.items())))
    return _grant(*[(p.count, p.requests, tuple(p.flavors.items())) for p in pod_sets])


def _grant(*shapes: _PodShape) -> tuple[int, bytes]:
    requests: dict[str, int] = {}
    charges: dict[tuple[str, str], int] = {}
    for count, each, flavors in shapes:
        for resource, amount in each.pairs:
            requests[resource] = requests.get(resource, 0) + count * amount
        for resource, flavor in flavors:
            if amount := MILLI if resource == "pods" else each.amounts.get(resource, 0):
                charges[flavor, resource] = charges.get((flavor, resource), 0) + count * amount
    listed = [(*key, amount) for key, amount in sorted(charges.items())]
    packed = pack(Grant(sum([shape[0] for shape in shapes]), requests, listed))
    return int.from_bytes(blake2b(packed, digest_size=8).digest(), signed=True), packed


_grant_of_one = lru_cache(maxsize=1024)(_grant)
