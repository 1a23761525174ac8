"""Who held what for how long, and what that costs."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from sqlite3 import Connection
from typing import Any

import msgspec

from berth.history.entries import Prices, pack, unpack_entry
from berth.history.file import read_head
from berth.history.records import read_grant
from berth.model.errors import BerthError
from berth.model.history import Bill, BillLine, BillQuery
from berth.model.quantity import MILLI
from berth.model.resources import USUAL_RESOURCES, counts_bytes

MAX_LINES = 50_000
# Producers choose their resources, so only so many are shown beside the usual and priced ones.
MAX_RESOURCES = 256

_HOUR = 3_600_000
_GIB = 1 << 30
_DECIMALS = 9
_RUNS_A_STEP = 1000
_MAX_SUMS = 50_000

_RUNS = """
SELECT user, queue, class, digest, max(began, :since), min(ended, :until) - max(began, :since)
FROM runs WHERE number > :low AND number <= :high AND ended > :since AND began < :until
    AND (:user IS NULL OR user = :user)
    AND (:queues = '[]' OR queue IN (SELECT value FROM json_each(:queues)))"""

_Key = tuple[str | None, ...]
_unpack_prices = msgspec.json.Decoder(Prices).decode


class _Price:
    """One resource's price over time. Its first also counts for all the time before."""

    def __init__(self, first: float) -> None:
        self._times = [0]
        self._prices: list[float | None] = [first]
        # The price summed over the milliseconds before each time.
        self._sums = [0.0]

    def set(self, time: int, price: float | None) -> None:
        if price != self._prices[-1]:
            self._sums.append(self._sum_until(time))
            self._times.append(time)
            self._prices.append(price)

    def over(self, start: int, millis: int, is_constant: bool) -> float | None:
        """None if there was no price. `is_constant` if `millis` is a sum over several runs."""
        place = self._place(start)
        if is_constant or place == self._place(start + millis - 1):
            price = self._prices[place]
            return None if price is None else price * millis
        return self._sum_until(start + millis) - self._sum_until(start)

    def _place(self, time: int) -> int:
        return max(0, bisect_right(self._times, time) - 1)

    def _sum_until(self, time: int) -> float:
        place = self._place(time)
        return self._sums[place] + (self._prices[place] or 0) * (time - self._times[place])


class Billing:
    """Go through `work`, in one snapshot, and then take `bill`."""

    def __init__(self, database: Connection, query: BillQuery, now: int) -> None:
        self._database, self._query = database, query
        head = self._head = read_head(database)
        if query.since is not None and query.since >= min(now, _or(query.until, now)):
            raise BerthError("`since` must be in the past, and earlier than `until`")
        # As a report's window does, it ends at the last decision or, if it has none, now.
        since, until = query.since - head.skew if query.since else 0, head.time
        if query.until is not None or since > head.time:
            until = min(_or(query.until, now), max(now, head.time + head.skew)) - head.skew
        self._since, self._until = min(max(since, _or(head.first_time, until)), until), until
        self._grant = lru_cache(maxsize=1024)(partial(read_grant, database))
        self._prices: dict[tuple[str, str], _Price] = {}
        self._resources: set[str] = set()
        self._priced: set[str] = set()
        # Thousandths times milliseconds.
        self._held: dict[_Key, dict[str, int]] = {}
        self._costs: dict[_Key, float] = {}
        self._unpriced: set[tuple[str, str]] = set()
        self._running = 0
        self._omits_resources = False
        self.bill = Bill(since=self._since + head.skew, until=until + head.skew, lines=[])

    def knows_prices(self) -> bool:
        """It does not if every config had expired before the index began."""
        return self._database.execute("SELECT 1 FROM prices").fetchone() is not None

    def work(self, assumed: Prices) -> Iterator[None]:
        """`assumed` are the prices to start with. It yields between small pieces."""
        self._set_prices(0, assumed)
        (oldest,) = self._database.execute("SELECT min(number) - 1 FROM runs").fetchone()
        changes = [(self._since, oldest or 0)]
        for time, runs, packed in self._database.execute("SELECT * FROM prices ORDER BY rowid"):
            self._set_prices(time, _unpack_prices(packed))
            changes.append((max(time, self._since), max(runs, oldest or 0)))
            yield
        for (changed, first), (_, last) in pairwise([*changes, (0, self._head.runs)]):
            yield from self._add_runs(first, last, changed)
        yield from self._add_running()
        for key in sorted(self._held, key=lambda key: [each or "" for each in key]):
            self.bill.lines.append(self._line(key))
            yield
        self.bill.running, self.bill.notes = self._running, list(self._notes())
        if self._prices:
            for flavor, resource in sorted(self._unpriced):
                self.bill.unpriced.setdefault(flavor, []).append(resource)

    def _set_prices(self, time: int, prices: Prices) -> None:
        for flavor, by_resource in prices.items():
            for resource, first in by_resource.items():
                self._prices.setdefault((flavor, resource), _Price(first))
                self._priced.add(resource)
        for (flavor, resource), price in self._prices.items():
            price.set(time, prices.get(flavor, {}).get(resource))

    def _add_runs(self, first: int, last: int, changed: int) -> Iterator[None]:
        """Those that ended under the prices that began at `changed`."""
        values = {"since": self._since, "until": self._until, "user": self._query.user}
        values["queues"] = pack(self._query.queue).decode()
        # Runs that are alike are added up first, since pricing them is the slow part.
        sums: dict[tuple[Any, ...], int] = {}
        for low in range(first, last, _RUNS_A_STEP):
            values |= {"low": low, "high": min(last, low + _RUNS_A_STEP)}
            for run in self._database.execute(_RUNS, values):
                if run[4] < changed:
                    self._add(run[:3], run[3], run[4], run[5], is_constant=False)
                    yield
                else:
                    key = run[:4]
                    sums[key] = sums.get(key, 0) + run[5]
            yield
            if len(sums) > _MAX_SUMS or low + _RUNS_A_STEP >= last:
                while sums:
                    key, millis = sums.popitem()
                    self._add(key[:3], key[3], changed, millis, is_constant=True)
                    yield

    def _add_running(self) -> Iterator[None]:
        query, queues = self._query, frozenset(self._query.queue)
        for (packed,) in self._database.execute("SELECT entry FROM live WHERE holds"):
            entry = unpack_entry(packed)
            run = entry.runs[-1]
            is_wanted = query.user in (None, entry.user) and (not queues or entry.queue in queues)
            if is_wanted and run.steady_time <= self._until:
                whose = entry.user, entry.queue, entry.class_
                start = max(run.steady_time, self._since)
                self._running += 1
                self._add(whose, run.grant, start, self._until - start, is_constant=False)
            yield

    def _add(self, whose: _Key, digest: int, start: int, millis: int, is_constant: bool) -> None:
        if not millis:
            return
        by = self._query.by
        names = zip(("user", "queue", "class"), whose, strict=True)
        owner = [name if dimension in by else None for dimension, name in names]
        for flavor, resource, amount in self._grant(digest).charges:
            if resource not in self._resources and not self._take_in(resource):
                continue
            key = (*owner, flavor if "flavor" in by else None)
            if (held := self._held.get(key)) is None:
                held = self._new_line(key)
            held[resource] = held.get(resource, 0) + amount * millis
            price = self._prices.get((flavor, resource))
            if (cost := price.over(start, millis, is_constant) if price else None) is None:
                self._unpriced.add((flavor, resource))
            else:
                self._costs[key] = self._costs.get(key, 0) + cost * amount / _unit(resource)

    def _take_in(self, resource: str) -> bool:
        is_needed = resource in USUAL_RESOURCES or resource in self._priced
        if is_needed or len(self._resources) < MAX_RESOURCES:
            self._resources.add(resource)
            return True
        self._omits_resources = True
        return False

    def _new_line(self, key: _Key) -> dict[str, int]:
        if len(self._held) >= MAX_LINES:
            raise BerthError(
                f"the bill would have over {MAX_LINES:,} lines: "
                "ask for fewer dimensions, or for a shorter period"
            )
        return self._held.setdefault(key, {})

    def _line(self, key: _Key) -> BillLine:
        user, queue, class_, flavor = key
        held, cost = sorted(self._held[key].items()), self._costs.get(key)
        return BillLine(
            user=user,
            queue=queue,
            class_=class_,
            flavor=flavor,
            hours={resource: round(used / _unit(resource), _DECIMALS) for resource, used in held},
            cost=None if cost is None else round(cost, _DECIMALS),
        )

    def _notes(self) -> Iterator[str]:
        if self._head.missed:
            yield (
                f"{self._head.missed:,} decisions had expired before they were indexed, "
                "so work from that time may be missing, or may seem to run still."
            )
        if self._omits_resources:
            yield f"Only {MAX_RESOURCES} resources are shown, beside those that have a price."


def _or(value: int | None, default: int) -> int:
    return default if value is None else value


@lru_cache(maxsize=1024)
def _unit(resource: str) -> int:
    """What one hour is, in thousandths times milliseconds."""
    return MILLI * _HOUR * (_GIB if counts_bytes(resource) else 1)
