"""The live workloads of all queues as one list, by offset, and with one row for each array."""

from bisect import bisect_left
from itertools import chain
from typing import Literal

from berth.engine.lifecycle.state import State
from berth.engine.query.entries import Entry, EntryList, Section
from berth.engine.query.index import Index
from berth.engine.query.listing import Listing
from berth.engine.query.workload_status import in_state_since
from berth.engine.workloads.workload import Workload
from berth.model.listings import Paging, WorkloadPage, WorkloadQuery

Kind = Literal["waiting", "ineligible", "admitted"]

QUERIES: dict[Kind, WorkloadQuery] = {
    "waiting": WorkloadQuery(state=("waiting",), eligible=True, limit=1),
    "ineligible": WorkloadQuery(state=("waiting",), eligible=False, limit=1),
    "admitted": WorkloadQuery(state=("admitted", "running", "evicting"), limit=1),
}


def across_queues(
    state: State, index: Index, query: WorkloadQuery, paging: Paging, units: int | None
) -> WorkloadPage:
    """The heads of all lines first, then the seconds, and so on. Or else the oldest that is
    ineligible, or the latest to hold resources. An array's row is that of its first task."""
    listing, text = Listing(state, index, query, units), paging.search.lower()
    lists = [index.lists[name] for name in listing.lists()]
    entries = list(chain.from_iterable(chunk for listed in lists for chunk in listed.chunks()))
    keys = _keys(state, entries, lists)
    heads = [entry.workload for listed in lists for entry in listed.of_arrays]
    if text or len(set(heads)) < len(heads):
        seen: set[Workload] = set()
        kept = [
            at
            for at, entry in enumerate(entries)
            if (text in entry.text if entry.parts is None else _is_first_match(entry, text, seen))
        ]
        entries, keys = [entries[at] for at in kept], [keys[at] for at in kept]

    # Only the entries that tie with those of the page need their whole order.
    ordered = sorted(keys)
    if not (window := ordered[paging.offset : paging.offset + paging.limit]):
        return WorkloadPage(items=[], total=len(keys))
    low, high = window[0], window[-1]
    near = [at for at, key in enumerate(keys) if low <= key <= high]
    near.sort(key=lambda at: (keys[at], *_tie_break(state, entries[at])))
    shown = near[paging.offset - bisect_left(ordered, low) :][: paging.limit]
    return WorkloadPage(items=[listing.first_row(entries[at]) for at in shown], total=len(keys))


def _keys(state: State, entries: list[Entry], lists: list[EntryList]) -> list[int]:
    section = entries[0].section if entries else None
    if section is Section.HOLDING:
        return [-in_state_since(_first_task(entry)) for entry in entries]
    if state.config is None:
        return [-(entry.workload.spec.priority or 0) for entry in entries]
    if section is Section.UNRANKED:
        return [entry.workload.submitted for entry in entries]
    return list(chain.from_iterable(listed.sizes_before() for listed in lists))


def _first_task(entry: Entry) -> Workload:
    return next(iter(entry.parts[0].values())) if entry.parts else entry.workload


def _is_first_match(entry: Entry, text: str, seen: set[Workload]) -> bool:
    if (head := entry.workload) in seen:
        return False
    seen.add(head)
    return text in entry.text or text.startswith(f"{head.id}-".lower())


def _tie_break(state: State, entry: Entry) -> tuple[int, ...]:
    workload = entry.workload
    if state.config is None:
        return workload.submitted, workload.arrival
    queue = state.queue_of(workload).index
    if isinstance(negated_priority := entry.key[0], int):
        return negated_priority, workload.submitted, queue
    return queue, -workload.priority * (entry.section is Section.UNRANKED), workload.arrival
