"""Everything that the engine knows, and the marks that say what to look at or save next."""

from collections import OrderedDict

from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.node import Node
from berth.engine.lifecycle.activity import Activity
from berth.engine.support.ordered import Timers
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.scope import Scope
from berth.engine.workloads.tree import Layout
from berth.engine.workloads.workload import Workload
from berth.model.config import Config, Settings
from berth.model.decisions import Decision
from berth.model.events import Event
from berth.model.rounds import Termination
from berth.model.state import Counters, Ending

# (tenant, id)
CancelKey = tuple[str | None, str]


class Unsaved:
    """What has changed since the state was last handed out for storing."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.config = False
        self.before_config: list[Event] = []
        self.submitted: list[Workload] = []
        self.workloads: dict[Workload, None] = {}
        self.endings: list[Ending] = []
        self.nodes: dict[str, None] = {}
        self.buckets: dict[str, None] = {}
        self.early_cancels: list[tuple[str | None, str, int | None]] = []


class State:
    def __init__(self) -> None:
        self.counters = Counters()
        self.now = 0
        self.placing = False
        self.config: Config | None = None
        self.settings = Settings()
        self.layout = Layout(Config(), {})
        self.fleet = Fleet()
        self.workloads: dict[str, Workload] = {}
        # How many of the workloads hold resources.
        self.holding = 0
        self.before_config: list[Event] = []
        # Both oldest first.
        self.endings: OrderedDict[str, Ending] = OrderedDict()
        self.early_cancels: OrderedDict[CancelKey, int] = OrderedDict()

        self.workload_timers: Timers[Workload] = Timers()
        self.queue_timers: Timers[QueueState] = Timers()
        self.node_timers: Timers[Node] = Timers()
        # When the round that was cut short can go on.
        self.resume_at: int | None = None
        self.termination = Termination.NO_CONFIG

        self.dirty_scopes: dict[Scope, None] = {}
        self.awaiting_turnover: dict[QueueState, None] = {}
        self.changed_queues: dict[str, None] = {}
        self.decisions: list[Decision] = []
        self.unsaved = Unsaved()
        self.activity = Activity()

    def next_seq(self) -> int:
        self.counters.seq += 1
        return self.counters.seq

    def next_order(self) -> int:
        self.counters.order += 1
        return self.counters.order

    def wake(self, queue: QueueState) -> None:
        """The queue's own line, use or tokens changed."""
        queue.scope.fresh[queue] = None
        self.dirty_scopes[queue.scope] = None
        self.changed_queues[queue.name] = None

    def stir(self, scope: Scope | None) -> None:
        """Something changed that the plans of any of its queues may depend on."""
        if scope is not None:
            scope.version += 1
            self.dirty_scopes[scope] = None

    def drop_if_unused(self, node: Node) -> None:
        """A node that was never heard from is watched only for the sake of the work on it."""
        if node.seen or node.residents:
            return
        self.fleet.heard.pop(node, None)
        self.fleet.silent.pop(node, None)
        self.node_timers.set(node, node.name, None)
        node.forget(keep_cordon=True)
        if node.is_unused():
            self.fleet.nodes.pop(node.name, None)
        self.unsaved.nodes[node.name] = None

    def turn_over(self) -> None:
        self.counters.turnover += 1
        while self.awaiting_turnover:
            self.wake(self.awaiting_turnover.popitem()[0])
