"""Queues that compete: one quota tree or, under placement, the whole pool."""

from typing import TYPE_CHECKING

from berth.engine.quota.accounts import Member
from berth.engine.scheduling.bracket import Bracket
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.workload import Workload

if TYPE_CHECKING:
    from berth.engine.backfill.holds import Hold, Seniority
    from berth.engine.backfill.reservation import Reservation


class Scope:
    def __init__(self, fair: bool) -> None:
        self.fair = fair
        self.queues: list[QueueState] = []
        self.bracket = Bracket(None)
        # Rises with every change of use, holds or nodes: whatever could change a plan.
        self.version = 0
        # Queues whose own line or use changed since they were last looked at.
        self.fresh: dict[QueueState, None] = {}
        self.is_reviewed = False
        self.claims: dict[Workload, None] = {}
        self.leaving: dict[Workload, None] = {}
        # Admitted work that has a run time limit, by when it must have let go.
        self.ending: list[tuple[int, int, Workload]] = []
        # How many queues have a hold, for each tree that has any.
        self.holding_trees: dict[Member, int] = {}
        # The reservations that were worked out last, all for one version.
        self.reservations: list[Reservation] = []
        # The hold that binds the nodes, and the version that this was worked out for.
        self.node_hold: tuple[int, tuple[Seniority, Hold] | None] = -1, None

    def read_version(self) -> int:
        return self.version

    def count_limited_runs(self) -> int:
        return len(self.ending)

    def count_holding_trees(self) -> int:
        return len(self.holding_trees)
