"""Bounds one step. What it leaves undone, the next one does, so no decision depends on it."""

from berth.engine.lifecycle.state import State
from berth.engine.support.budget import NO_LIMIT, Paused

# With one try of a search on top, a step then takes up to about a fifth of a second.
STEP_UNITS = 3000
# More than these may cost as much as a round, which is then left to later steps: one for
# each time this many.
STEP_EVENTS = 128
# What any action costs at the least.
_ACTION_UNITS = 2


class Allowance:
    """A replay passes `actions`, to stop just where the first run did."""

    def __init__(self, state: State, units: int, max_bytes: int, actions: int = -1) -> None:
        self.actions = 0
        self.is_empty = not units
        self._state = state
        self._effort = state.effort
        self._effort.limit = state.effort.units + units
        self._last_byte = state.decision_bytes + max_bytes
        self._last_action = actions

    def close(self) -> None:
        """What looks at the state between steps is never paused."""
        self._effort.limit = NO_LIMIT

    def begin_action(self) -> None:
        """Call it before each change of the facts. A step that gets this far does at least one."""
        if self.actions == self._last_action or (
            self.actions
            and (
                self._effort.units > self._effort.limit
                or self._state.decision_bytes > self._last_byte
            )
        ):
            raise Paused
        self.actions += 1
        self._effort.units += _ACTION_UNITS
