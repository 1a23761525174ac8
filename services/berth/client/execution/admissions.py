"""What holds resources now, and every change to that, with no gap.

The snapshot and the changes are one read of one topic. Joining the admissions topic to the
decisions topic would leave a gap, since a transaction shows on its partitions one by one.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from functools import cache
from typing import NamedTuple, TypeVar

from berth.client.decisions.reading import read_decision
from berth.client.outages import Outage, logger
from berth.log.base import Log, LogUnavailable, Positions, Reader, Record
from berth.model.decisions import Admitted, Evicted
from berth.model.topics import ADMISSIONS, ANY_KEY
from berth.runtime.clock import uptime

# The latest decision about a workload that holds resources.
Holding = Admitted | Evicted
# By workload id. None: it holds nothing any more.
Changes = Mapping[str, Holding | None]

T = TypeVar("T")

_BATCH = 5000
# Compaction may remove a deletion before a reader that was suspended gets to it.
_REREAD_AFTER_MILLIS = 60_000
# A partition that stays silent for so long after the others were filled was added later.
_SILENT_MILLIS = 30_000


class Entry(NamedTuple):
    holding: Holding
    # As it was written, with any fields that this release does not know.
    data: bytes


Entries = Mapping[str, Entry | None]


def nodes_of(holding: Holding) -> set[str]:
    if isinstance(holding, Evicted):
        return set(holding.nodes)
    return {node for pods in holding.pod_sets for node in pods.nodes or ()}


def difference(old: Mapping[str, T], new: Mapping[str, T]) -> Mapping[str, T | None]:
    """The changes that turn one complete view into another."""
    changes: dict[str, T | None] = dict.fromkeys(old.keys() - new.keys())
    changes.update((id, holding) for id, holding in new.items() if old.get(id) != holding)
    return changes


async def follow_admissions(log: Log, node: str | None = None) -> AsyncGenerator[Changes]:
    """First all that holds resources, even if that is nothing, then each change, for ever.

    With `node`, only the workloads that have pods there. Outages are waited out.
    """
    async with aclosing(follow_entries(log, node)) as source:
        async for changes in source:
            yield {id: entry.holding if entry else None for id, entry in changes.items()}


async def follow_entries(log: Log, node: str | None = None) -> AsyncGenerator[Entries]:
    """As `follow_admissions`, with the bytes of each decision."""
    view: dict[str, Entry] = {}
    first = True
    outage = Outage()
    topic_id = None
    while True:
        try:
            async with log.follow([ADMISSIONS]) as reader:
                opened = reader.topic_ids().get(ADMISSIONS)
                topic_id = topic_id or opened
                present = await _read_present(reader, node, dict(view), opened != topic_id)
                if opened not in (None, reader.topic_ids().get(ADMISSIONS)):
                    continue
                topic_id = reader.topic_ids().get(ADMISSIONS)
                outage.end()
                changes, view = difference(view, present), present
                if changes or first:
                    first = False
                    yield changes
                heard = uptime()
                while not reader.take_losses() and uptime() - heard < _REREAD_AFTER_MILLIS:
                    heard = uptime()
                    if changes := _apply(view, await reader.poll(_BATCH, 1.0), node, {}):
                        yield changes
        except LogUnavailable as error:
            await outage.pause(error)


class _Rewrite:
    """How far the scheduler has written the topic again. That shows partition by partition."""

    def __init__(self, is_remade: bool) -> None:
        self._is_remade = is_remade
        # Of each partition that we have heard from: whether it is whole.
        self._is_whole: dict[int, bool] = {}
        self._heard = uptime()

    def note(self, records: Sequence[Record]) -> bool:
        """Says whether the ends may have moved."""
        has_news = False
        for record in records:
            if record.key == ANY_KEY:
                self._is_whole[record.partition] = record.value is None
                has_news = True
            elif self._is_remade and record.partition not in self._is_whole:
                has_news = self._is_whole[record.partition] = True
        if has_news:
            self._heard = uptime()
        return has_news

    def is_over(self, ends: Positions) -> bool:
        if not all(self._is_whole.values()):
            return False
        if not (self._is_remade and self._is_whole):
            return not self._is_remade
        return len(self._is_whole) >= len(ends) or uptime() - self._heard > _SILENT_MILLIS


async def _read_present(
    reader: Reader, node: str | None, known: dict[str, Entry], is_remade: bool
) -> dict[str, Entry]:
    """A topic that was deleted and made again says nothing until the scheduler has filled it."""
    view: dict[str, Entry] = {}
    rewrite = _Rewrite(is_remade)
    ends = await reader.ends()
    while not (rewrite.is_over(ends) and reader.reached(ends)):
        if records := await reader.poll(_BATCH, 0.05):
            if rewrite.note(records):
                ends = await reader.ends()
            _apply(view, records, node, known)
    reader.take_losses()
    return dict(sorted(view.items(), key=lambda item: item[1].holding.seq))


def _apply(
    view: dict[str, Entry], records: Sequence[Record], node: str | None, known: dict[str, Entry]
) -> Entries:
    """Each id's last record counts, unless it is of an unknown type: that changes nothing.

    Compaction may leave only such a record. Then the entry stands that was `known` before.
    """
    latest: dict[str, Entry | None] = {}
    unknown = []
    for record in reversed(records):
        id = (record.key or b"").decode(errors="replace")
        if id in latest:
            continue
        if record.value is None:
            latest[id] = None
        elif isinstance(holding := read_decision(record), Holding):
            latest[id] = Entry(holding, record.value)
        else:
            unknown.append(id)
    for id in latest:
        known.pop(id, None)
    view.update((id, known.pop(id)) for id in unknown if id in known)

    changes: dict[str, Entry | None] = {}
    # Partitions share no order. Ends go first, since they make the room for what starts.
    for id, entry in sorted(latest.items(), key=_seq_or_first):
        if entry and (node is None or node in nodes_of(entry.holding)):
            changes[id] = view[id] = entry
        elif view.pop(id, None) is not None:
            changes[id] = None
        elif entry and _is_unplaced(entry.holding):
            _warn_of_no_placement()
    return changes


def _seq_or_first(item: tuple[str, Entry | None]) -> int:
    return item[1].holding.seq if item[1] else 0


def _is_unplaced(holding: Holding) -> bool:
    return isinstance(holding, Admitted) and not (holding.adopted or nodes_of(holding))


@cache
def _warn_of_no_placement() -> None:
    logger.warning(
        "work is admitted to no node, so it will not run here: "
        "set `settings.placement` to Pack or Spread in the config"
    )
