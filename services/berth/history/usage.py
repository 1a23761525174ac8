"""Each queue's use over time.

A meter is a level and a base, such that its sum over time up to `t` is `base + level * t`. A
queue's meters are stored for each minute in which they changed, so any step costs one look-up.
"""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import pairwise
from sqlite3 import Connection

import msgspec

from berth.history.entries import Head, Stored, pack
from berth.history.fold import MINUTE
from berth.history.records import read_grant
from berth.model.errors import BerthError
from berth.model.history import QueueUsage, UsageQuery, UsageSeries
from berth.model.quantity import MILLI
from berth.model.resources import USUAL_RESOURCES

# Producers choose their resources, so a queue has only so many series beside the usual ones.
MAX_SERIES = 64
_DAY = 24 * 60 * MINUTE


class _Meter(Stored):
    flavor: str
    resource: str
    level: int = 0
    base: int = 0


# New ones are added at the end.
_Meters = list[_Meter]
_unpack = msgspec.json.Decoder(_Meters).decode
_BEFORE = "SELECT meters FROM usage WHERE queue = ? AND minute < ? ORDER BY minute DESC LIMIT 1"


def _meters_before(database: Connection, queue: str, minute: int) -> _Meters:
    row = database.execute(_BEFORE, [queue, minute]).fetchone()
    return _unpack(row[0]) if row else []


def write_usage(
    database: Connection, changes: Mapping[tuple[str, int, int], list[int]]
) -> Iterator[None]:
    """`changes` are a fold's. It yields between small pieces of work."""
    grant = cache(partial(read_grant, database))
    queues: dict[str, dict[int, list[tuple[int, list[int]]]]] = {}
    for (queue, minute, digest), change in changes.items():
        queues.setdefault(queue, {}).setdefault(minute, []).append((digest, change))
    for queue, minutes in queues.items():
        earlier = _meters_before(database, queue, min(minutes) + 1)
        meters, rows = {(meter.flavor, meter.resource): meter for meter in earlier}, []
        for minute, changed in minutes.items():
            for digest, (count, times) in changed:
                for flavor, resource, amount in grant(digest).charges:
                    if (meter := meters.get((flavor, resource))) is None:
                        if len(meters) >= MAX_SERIES and resource not in USUAL_RESOURCES:
                            continue
                        meter = meters[flavor, resource] = _Meter(flavor, resource)
                    meter.level += amount * count
                    meter.base -= amount * times
                yield
            rows.append((queue, minute, pack([*meters.values()])))
        database.executemany("REPLACE INTO usage VALUES (?, ?, ?)", rows)


def queue_usage(
    database: Connection, head: Head, queue: str, query: UsageQuery, now: int
) -> QueueUsage:
    """Steps are whole minutes, and stay put as time passes. The last may be unfinished."""
    until = now if query.until is None else min(query.until, now)
    since = max(0, until - _DAY) if query.since is None else query.since
    if since >= until:
        raise BerthError("`since` must be in the past, and earlier than `until`")
    since, until, now = since - head.skew, until - head.skew, max(head.time, now - head.skew)
    step = -((since - until) // (query.points * MINUTE)) * MINUTE
    steps = min(query.points, -(-until // step) - since // step)
    start = (-(-until // step) - steps) * step
    times = [min(now, start + step * place) for place in range(steps + 1)]
    meters = [_meters_before(database, queue, -(-time // MINUTE)) for time in times]
    series = []
    for place, meter in enumerate(meters[-1]):
        sums = [
            each[place].base + each[place].level * time if place < len(each) else 0
            for each, time in zip(meters, times, strict=True)
        ]
        values = [
            round((after - before) / (end - began) / MILLI, 3)
            for (before, began), (after, end) in pairwise(zip(sums, times, strict=True))
        ]
        series.append(UsageSeries(flavor=meter.flavor, resource=meter.resource, values=values))
    series.sort(key=lambda each: (each.flavor, each.resource))
    return QueueUsage(queue=queue, since=start + head.skew, step_millis=step, series=series)
