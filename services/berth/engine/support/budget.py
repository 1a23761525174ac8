"""Work is counted and never timed, so that it replays. A unit is about five microseconds."""

NO_LIMIT = 1 << 62


class Paused(Exception):
    """The step has used its allowance."""


class Effort:
    """All the work that an engine has done. It depends on what its caches held."""

    def __init__(self) -> None:
        self.units = 0
        # Where the present step's allowance ends.
        self.limit = NO_LIMIT

    def pause_if_spent(self) -> None:
        """Call it just after progress has been put on record, so that no step is in vain."""
        if self.units > self.limit:
            raise Paused


class OverBudget(Exception):
    """A search has used all that it may."""


class Budget:
    """What one search may use. Only work that no cache can change is spent from it."""

    def __init__(self, effort: Effort, units: int) -> None:
        self.effort = effort
        self.left = units
        # What may be added for work that is all but sure to end in an admission.
        self.reserve = 0

    def extend(self, units: int) -> None:
        if units >= self.reserve:
            raise OverBudget
        self.reserve -= units
        self.left += units

    def spend(self, units: int) -> None:
        self.effort.units += units
        self.left -= units
        if self.left < 0:
            raise OverBudget
