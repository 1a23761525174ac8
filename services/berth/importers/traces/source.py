"""What every trace and generator file becomes: jobs, with the config and nodes that they bring."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache

import orjson
from msgspec import Struct

from berth.importers.traces.table import Skip, Skipped
from berth.model.config import Config
from berth.model.constraints import Affinity
from berth.model.events import (
    NO_PAYLOAD,
    Cancelled,
    Held,
    NodeCordoned,
    NodeRemoved,
    NodeStats,
    PodSet,
    Released,
    Reprioritized,
    Submission,
    Submitted,
)
from berth.model.indexes import Indexes
from berth.model.limits import MAX_PODS
from berth.model.quantity import Resources

MEBIBYTE = 1 << 20
# A payload with this key says how long the work runs.
RUNTIME_KEY = "runtimeMs"
# Longer than any history, in milliseconds.
FOR_EVER = 10**13

Change = Cancelled | Reprioritized | Held | Released | NodeCordoned | NodeRemoved


class Job(Struct, gc=False):
    """A submission, whose `time` is when it arrives, and how long each attempt runs.

    Each task of an array runs that long.
    """

    submission: Submitted
    # Milliseconds. None: it never ends by itself.
    run: int | None
    # When it really started, where the trace says so.
    recorded_start: int | None = None

    @property
    def time(self) -> int:
        return self.submission.time or 0

    @property
    def workloads(self) -> int:
        array = self.submission.array
        return 1 if array is None else len(Indexes(array.indexes))


@dataclass
class Source:
    kind: str
    jobs: list[Job]
    config: Config
    nodes: Sequence[NodeStats] = ()
    skipped: Skipped = field(default_factory=Skipped)
    # What was assumed in reading the jobs, and in making the config.
    notes: list[str] = field(default_factory=list)
    config_note: str | None = None
    credit: str | None = None
    # When the clock starts, if before the first arrival.
    start: int | None = None
    # What else is asked of the pool, in the order of its `time`.
    changes: Sequence[Change] = ()

    @property
    def workloads(self) -> int:
        return sum(job.workloads for job in self.jobs)


def declared_run(submission: Submission) -> int | None:
    if submission.payload is not NO_PAYLOAD:
        with suppress(orjson.JSONDecodeError):
            payload = orjson.loads(bytes(submission.payload))
            run = payload.get(RUNTIME_KEY) if isinstance(payload, dict) else None
            # Many programs write any number with a point.
            if isinstance(run, int | float) and not isinstance(run, bool) and 0 <= run <= FOR_EVER:
                return round(run)
    return None


@lru_cache(maxsize=16384)
def pod_set(
    amounts: tuple[tuple[str, int | Decimal | str], ...],
    count: int = 1,
    affinity: Affinity = (),
    name: str = "main",
) -> PodSet:
    """Jobs repeat a few shapes, so equal ones share one object. Zero amounts are left out."""
    if not 0 < count <= MAX_PODS:
        raise Skip(f"with no pods, or over the limit of {MAX_PODS:,}")
    return PodSet(name, count, requests=resources(dict(amounts)), node_affinity=affinity)


def pods_sharing(nodes: int, totals: Mapping[str, int], memory: int) -> tuple[PodSet, ...]:
    """A pod for each node. Where a total does not divide evenly, some pods get one more."""
    sets: list[PodSet] = []
    first, bytes_each = 0, -(-memory // nodes)
    for end in sorted({*(total % nodes for total in totals.values()), nodes} - {0}):
        shares = [(name, n // nodes + (first < n % nodes)) for name, n in totals.items()]
        name = f"rest-{len(sets)}" if sets else "main"
        sets.append(pod_set((*shares, ("memory", bytes_each)), end - first, (), name))
        first = end
    return tuple(sets)


def resources(amounts: Mapping[str, int | Decimal | str]) -> Resources:
    try:
        return Resources({name: milli for name, milli in Resources.parse(amounts).pairs if milli})
    except ValueError:
        raise Skip("with an amount that is negative, unreadable or over 2^63") from None
