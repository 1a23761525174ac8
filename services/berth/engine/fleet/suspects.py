"""The open nodes on which the latest attempts have failed, and who keeps off them."""

from berth.engine.fleet.node import Node
from berth.model.config import BrokenNodes

# If more nodes fail than this, or than half of all, the fault is taken to be the work's.
_MAX_SUSPECTS = 64
# What has failed for so many users is taken to fail for all.
_MANY_OWNERS = 3


class Suspects:
    def __init__(self, rules: BrokenNodes | None) -> None:
        self._long = rules.failures if rules else 0
        # Every node that has a streak, open or not.
        self.failing: dict[str, Node] = {}
        self.closed: set[str] = set()
        self._open: set[str] = set()
        self._repeated: set[str] = set()
        # Call `review` while this is set, before reading what follows.
        self.is_stale = False
        self.version = 0
        # Work that has failed keeps off these.
        self.names: frozenset[str] = frozenset()
        # Any work goes to these last.
        self.last_choice: list[Node] = []
        # By node, whose work keeps off it although it has never failed. None is everybody's.
        self.resting: dict[str, frozenset[str] | None] = {}

    def note(self, node: Node) -> None:
        """Its streak has changed, or it has opened or closed."""
        if self.failing.pop(node.name, None):
            for names in self.closed, self._open, self._repeated:
                names.discard(node.name)
        if node.streak is not None:
            self.failing[node.name] = node
            if node.streak.is_closed:
                self.closed.add(node.name)
            elif not node.closed():
                self._open.add(node.name)
                if node.streak.count >= self._long:
                    self._repeated.add(node.name)
        self.is_stale |= bool(self.failing or self.names)

    def review(self, open_nodes: int) -> None:
        most, self.is_stale = min(_MAX_SUSPECTS, open_nodes // 2), False
        few = (each for each in (self._open, self._repeated) if len(each) <= most)
        names = frozenset(next(few, ()))
        last_choice = [self.failing[name] for name in sorted(names & self._repeated)]
        resting = {
            node.name: frozenset(streak.in_a_row) if len(streak.in_a_row) < _MANY_OWNERS else None
            for node in last_choice
            if (streak := node.streak) and streak.until is not None
        }
        if (names, last_choice, resting) != (self.names, self.last_choice, self.resting):
            self.names, self.last_choice, self.resting = names, last_choice, resting
            self.version += 1

    def resting_for(self, owner: str) -> frozenset[str]:
        resting = self.resting.items()
        return frozenset([name for name, owners in resting if owners is None or owner in owners])
