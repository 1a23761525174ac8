"""What a workload is planned against."""

from msgspec import Struct

from berth.engine.backfill.holds import Holds
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.quota.usage import Records
from berth.engine.support.budget import Effort
from berth.engine.workloads.confinement import gang_of
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.shape import Choice, Shape
from berth.engine.workloads.tree import QueueTree
from berth.engine.workloads.workload import Workload
from berth.model.config import Settings
from berth.model.state import Counters


class Pool:
    """The part of the engine's state that admission reads. Planning leaves it as it was."""

    def __init__(self) -> None:
        self.counters = Counters()
        # Elapsed time, which is the clock's less `counters.clock_offset`.
        self.now = 0
        self.settings = Settings()
        self.placing = False
        self.effort = Effort()
        self.records: Records = {}
        self.tree = QueueTree(self.records)
        self.fleet = Fleet(self.effort)
        self.holds = Holds(self.fleet, 0)

    def queue_of(self, workload: Workload) -> QueueState:
        return self.tree.queues[workload.queue_name]

    def is_timed(self, scope: Scope) -> bool:
        """Whether time alone can spoil a plan, as a holder's start or a maintenance draws near."""
        return bool(scope.holding_trees or self.fleet.index.matcher.closings)


class Request(Struct):
    pool: Pool
    queue: QueueState
    workload: Workload
    shape: Shape

    def gang_of(self, choice: Choice) -> Gang | None:
        """Its pods, if they are to be placed and started now."""
        return gang_of(self.pool.fleet, self.workload, self.shape, choice, self.pool.now)

    def may_preempt(self) -> bool:
        """Not if it chose victims, lost its own place, and nothing else has happened since.

        To let it choose again could make workloads trade places for ever.
        """
        return self.workload.preempted_at != self.pool.counters.epoch
