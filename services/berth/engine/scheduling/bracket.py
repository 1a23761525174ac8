"""Waitlists that let a round look only at the queues that could win it.

A queue that was looked at is listed behind *gates*. A gate is a meter and a threshold, and the
queue has nothing new to offer until one of its meters reaches its threshold. Each listing carries
a *bound*, the best key that its offer could have. Gates and bounds may be too hopeful, which
costs a look. They are never too strict, so they change no result.
"""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heapreplace
from typing import TYPE_CHECKING, Any

from berth.engine.quota.accounts import Account, Cohort
from berth.engine.support.ordered import discard

if TYPE_CHECKING:
    from berth.engine.workloads.queue import QueueState

# A meter reads a number, or anything else that its thresholds can be compared with.
Meter = Callable[[], Any]
Gate = tuple[Meter, Any]
Key = tuple[int, ...]
Listing = tuple[Gate, Key]
_Waitlist = list[tuple[Key, "QueueState"]]

OPEN: Gate = (lambda: 0, 0)


def room_gates(account: Account, need: int) -> list[Gate] | None:
    """What must open before a queue has `need` free, or None if no one limit rules that out."""
    if need > account.headroom():
        return []
    need -= account.spare()
    above = account.parent
    while above is not None:
        if need > above.headroom():
            return [(above.headroom, need)]
        need -= above.kept
        above = above.parent
    return None


class Bracket:
    """The queues whose offers are compared directly, and the brackets whose winners join them."""

    def __init__(self, cohort: Cohort | None) -> None:
        self.cohort = cohort
        self.children: list[Bracket] = []
        self.fresh: list[QueueState] = []
        self._thresholds: dict[Meter, list[Any]] = {}
        self._waitlists: dict[Gate, _Waitlist] = {}

    def is_empty(self) -> bool:
        return not (self.fresh or self._waitlists or self.children)

    def count_meters(self) -> int:
        return len(self._thresholds)

    def enlist(self, queue: "QueueState", bounds: dict[Gate, Key]) -> None:
        for gate, bound in bounds.items():
            waitlist = self._waitlists.get(gate)
            if waitlist is None:
                waitlist = self._waitlists[gate] = []
                insort(self._thresholds.setdefault(gate[0], []), gate[1])
            insort(waitlist, (bound, queue))
        queue.listings = list(bounds.items())

    def delist(self, queue: "QueueState") -> None:
        for gate, bound in queue.listings:
            waitlist = self._waitlists[gate]
            discard(waitlist, bound)
            if not waitlist:
                del self._waitlists[gate]
                meter, threshold = gate
                thresholds = self._thresholds[meter]
                del thresholds[bisect_right(thresholds, threshold) - 1]
                if not thresholds:
                    del self._thresholds[meter]
        queue.listings = []

    def hopefuls(self) -> Iterator[tuple[Key, "QueueState"]]:
        """The queues behind open gates, best bound first. Delist each before taking the next."""
        heads: list[tuple[Key, int, _Waitlist]] = []
        for meter, thresholds in self._thresholds.items():
            for threshold in thresholds[: bisect_right(thresholds, meter())]:
                waitlist = self._waitlists[meter, threshold]
                heads.append((waitlist[0][0], len(heads), waitlist))
        heapify(heads)
        while heads:
            bound, index, waitlist = heads[0]
            if not waitlist:
                heappop(heads)
            elif waitlist[0][0] != bound:
                heapreplace(heads, (waitlist[0][0], index, waitlist))
            else:
                yield waitlist[0]
