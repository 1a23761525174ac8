"""What holds resources now, and every change to that, with no gap.

The snapshot and the changes are one read of one topic. Joining the admissions topic to the
decisions topic would leave a gap, since a transaction shows on its partitions one by one.
"""

import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from functools import cache

from berth.client.decisions import read_decision
from berth.client.outages import Outage, logger
from berth.log.base import Log, LogUnavailable, Reader, Record
from berth.model.decisions import Admitted, Evicted
from berth.model.topics import ADMISSIONS

# The latest decision about a workload that holds resources.
Holding = Admitted | Evicted
# By workload id. None: it holds nothing any more.
Changes = Mapping[str, Holding | None]

_BATCH = 5000
# Compaction may remove a deletion before a reader that was suspended gets to it.
_REREAD_AFTER_SECONDS = 60


def nodes_of(holding: Holding) -> set[str]:
    if isinstance(holding, Evicted):
        return set(holding.nodes)
    return {node for pods in holding.pod_sets for node in pods.nodes or ()}


def difference(old: Mapping[str, Holding], new: Mapping[str, Holding]) -> Changes:
    """The changes that turn one complete view into another."""
    changes: dict[str, Holding | None] = dict.fromkeys(old.keys() - new.keys())
    changes.update((id, holding) for id, holding in new.items() if old.get(id) != holding)
    return changes


async def follow_admissions(log: Log, node: str | None = None) -> AsyncGenerator[Changes]:
    """First all that holds resources, even if that is nothing, then each change, for ever.

    With `node`, only the workloads that have pods there. Outages are waited out.
    """
    view: dict[str, Holding] = {}
    first = True
    outage = Outage()
    while True:
        try:
            async with log.follow([ADMISSIONS]) as reader:
                present = await _read_present(reader, node)
                outage.end()
                changes, view = difference(view, present), present
                if changes or first:
                    first = False
                    yield changes
                heard = time.time()
                while not reader.take_losses() and time.time() - heard < _REREAD_AFTER_SECONDS:
                    heard = time.time()
                    if changes := _apply(view, await reader.poll(_BATCH, 1.0), node):
                        yield changes
        except LogUnavailable as error:
            await outage.pause(error)


async def _read_present(reader: Reader, node: str | None) -> dict[str, Holding]:
    view: dict[str, Holding] = {}
    ends = await reader.ends()
    while not reader.reached(ends):
        _apply(view, await reader.poll(_BATCH, 0.05), node)
    reader.take_losses()
    return dict(sorted(view.items(), key=lambda item: item[1].seq))


def _apply(view: dict[str, Holding], records: Iterable[Record], node: str | None) -> Changes:
    changes: dict[str, Holding | None] = {}
    for key, record in {record.key: record for record in records}.items():
        id = (key or b"").decode(errors="replace")
        holding = None if record.value is None else read_decision(record)
        if record.value is not None and not isinstance(holding, Holding):
            continue
        if isinstance(holding, Holding) and (node is None or node in nodes_of(holding)):
            changes[id] = view[id] = holding
        elif view.pop(id, None) is not None:
            changes[id] = None
        elif isinstance(holding, Admitted) and not (holding.adopted or nodes_of(holding)):
            _warn_of_no_placement()
    return changes


@cache
def _warn_of_no_placement() -> None:
    logger.warning(
        "work is admitted to no node, so it will not run here: "
        "set `settings.placement` to Pack or Spread in the config"
    )
