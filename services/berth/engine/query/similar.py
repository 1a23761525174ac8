"""The live ids that someone may have meant by one that the pool does not know."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice

from berth.engine.lifecycle.state import State
from berth.engine.query.tasks import containing
from berth.model.text import natural_order

# Among more ids than this, the first few of them in natural order are no better a guess than any.
_MAX_SORTED = 2000


def longer_ids(state: State, part: str, most: int) -> tuple[list[str], int]:
    """The first of those that contain `part`, and how many do."""
    ids = [id_ for id_ in state.workloads.live if part in id_]
    ids += [id_ for id_ in _before_config(state) if part in id_]
    count = len(ids)
    for array in state.workloads.arrays.values():
        stem = f"{array.head.id}-"
        if part in stem or part[-1:].isdigit():
            found = containing(array, stem, part, array.positions())
            ids += map(array.id_at, found[:most] if len(ids) < _MAX_SORTED else ())
            count += len(found)
    return nsmallest(most, ids[:_MAX_SORTED], key=natural_order), count


def latest_ids(state: State, most: int) -> list[str]:
    """Those that are awake come first."""
    arrays = reversed(state.workloads.arrays.values())
    ids = [*islice(reversed(state.workloads.live), most), *islice(_before_config(state), most)]
    asleep = (array.id_at(position) for array in arrays for position in array.positions())
    return [*ids, *islice(asleep, max(0, most - len(ids)))]


def _before_config(state: State) -> Iterator[str]:
    return (spec.id for spec in state.early_submissions())
