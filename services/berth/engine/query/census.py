"""Every queue's status, kept. A long line's reasons take many plans, so they are counted in turns.

Until a count is complete, the line is taken to wait for the reasons of the last one, in proportion.
"""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice

from berth.engine.backfill.holders import holders
from berth.engine.lifecycle.state import State
from berth.engine.query import status
from berth.engine.query.reasons import group_reason, search_units, standing_reason
from berth.engine.query.status import ReasonCounts
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Group
from berth.model.status import QueueStatus, WaitReason

_STATUS_UNITS = 20
_TURN_UNITS = 1000
_GROUPS_A_UNIT = 8


class Census:
    """It holds for one config."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._statuses: dict[str, QueueStatus] = {}
        self._reasons: dict[str, ReasonCounts] = {}
        # The queues whose own work has changed, and those whose reasons may have.
        self._stale = dict.fromkeys(state.tree.queues)
        self._doubtful = dict.fromkeys(state.tree.queues)
        self._doubts_all = False
        self._counts: dict[str, Generator[None]] = {}
        # It rises with each status that differs from the one before.
        self.version = 0

    def note(self, queues: Iterable[str]) -> None:
        """These have changed, and with them the room for any other."""
        self._stale |= dict.fromkeys(name for name in queues if name in self._state.tree.queues)
        self._doubts_all = True

    def refresh(self, units: int) -> Iterator[None]:
        """Bring all but the reasons up to date as of this call, with a pause after each `units`."""
        effort = self._state.effort
        pause_at = effort.units + units
        for name in list(self._stale):
            if effort.units > pause_at:
                yield
                pause_at = effort.units + units
            if name in self._stale and name in self._state.tree.queues:
                self._describe(name)

    def recount(self, units: int, names: Iterable[str] | None = None) -> bool:
        """Work on the reasons of these queues or of all. Returns whether it spent the `units`."""
        state, effort = self._state, self._state.effort
        if self._doubts_all:
            self._doubtful |= dict.fromkeys(state.tree.queues)
            self._doubts_all = False
        last_unit = effort.units + units
        # Counts that are under way go last, or a long line would keep the others waiting.
        turns = sorted(
            self._counts | self._doubtful if names is None else names, key=self._counts.__contains__
        )
        if names is None:  # But not all of them, as the others may never be done.
            turns[:0] = islice(self._counts, 1)
        for name in turns:
            if effort.units > last_unit:
                return True
            if self._take_turn(name, min(last_unit, effort.units + _TURN_UNITS)):
                turns.append(name)
        return False

    def status(self, name: str) -> QueueStatus:
        return self._statuses.get(name) or self._describe(name)

    def _take_turn(self, name: str, last_unit: int) -> bool:
        """Returns whether the queue needs another."""
        count = self._counts.pop(name, None)
        if count is None:
            if name not in self._doubtful:
                return False
            del self._doubtful[name]
            count = self._count(self._state.tree.queues[name])
        is_first = name not in self._reasons
        for _ in count:
            if self._state.effort.units > last_unit:
                self._counts[name] = count
                break
        if name not in self._counts:
            self._describe(name)
        elif is_first:
            self._stale[name] = None
        return name in self._counts or name in self._doubtful

    def _count(self, queue: QueueState) -> Generator[None]:
        state, groups, counts = self._state, queue.line.in_order.copy(), ReasonCounts()
        self._reasons.setdefault(queue.name, counts)
        behind: dict[Group | None, int] = {}
        for front, count in status.held_back(queue)[1]:
            behind[front.group] = behind.get(front.group, 0) + count
        standing = standing_reason(state, groups[0].first) if groups else None
        state.effort.units += 1 + len(queue.arrays)
        for place, group in enumerate(groups):
            if not (size := group.size):
                continue
            if standing or (queue.strict and place):
                reason: WaitReason | None = standing or WaitReason.BEHIND_HEAD
                state.effort.units += not place % _GROUPS_A_UNIT
            else:
                reason = group_reason(state, queue, group, search_units(state))
                if queue.strict and size > 1:
                    counts[reason], reason, size = 1, WaitReason.BEHIND_HEAD, size - 1
            counts[reason] = counts.get(reason, 0) + size + behind.get(group, 0)
            yield
        self._reasons[queue.name] = counts

    def _describe(self, name: str) -> QueueStatus:
        state, queue = self._state, self._state.tree.queues[name]
        self._stale.pop(name, None)
        state.effort.units += _STATUS_UNITS + 2 * len(queue.arrays) + len(queue.aside)
        # An explanation asks this too, and would otherwise pay for all that has piled up.
        holders(state.fleet, queue, state.now)
        found = status.queue(state, queue, self._reasons.get(name, {}))
        if before := self._statuses.get(name):
            before.time = found.time
            if before == found:
                return before
        self._statuses[name] = found
        self.version += 1
        return found
