"""Everything that the engine knows, by owner, and the marks of what to look at or save next."""

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter

from berth.engine.admission.request import Pool
from berth.engine.admission.rules import Rule
from berth.engine.fleet.node import Node
from berth.engine.lifecycle.activity import Activity
from berth.engine.lifecycle.dependents import Dependents
from berth.engine.lifecycle.follow_up_queue import FollowUps
from berth.engine.lifecycle.registry import Registry, Unsaved
from berth.engine.quota.budgets import Ledger
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.workload import Workload
from berth.model.config import Config
from berth.model.decisions import Decision
from berth.model.events import Event, Submission
from berth.model.replies import Answered
from berth.model.rounds import Termination
from berth.model.state import FollowUp, Phase, Subject


class State(Pool):
    def __init__(self, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.config: Config | None = None
        self.all_rules = rules
        self.rules: tuple[Rule, ...] = ()
        # Gives all that those rules read of a workload.
        self.read_by_rules: Callable[[Workload], Hashable] = id
        self.workloads = Registry()
        self.dependents = Dependents()
        self.follow_ups = FollowUps()
        # What the events of this step may still spend on searches for cycles and for ids in use.
        self.lookups_left = 0
        self.last_submitted = 0
        # How many of them hold resources.
        self.holding = 0
        # Their times are elapsed time, as all that is stored.
        self.before_config: list[Event] = []

        self.workload_timers: KeyedHeap[Workload] = KeyedHeap()
        self.node_timers: KeyedHeap[Node] = KeyedHeap()
        # Runs that are too young to be preempted, by when that ends.
        self.protected: KeyedHeap[Workload] = KeyedHeap()
        # Budgets by when, on the clock, they renew, and records by when they may be dropped.
        self.renewals: KeyedHeap[Ledger] = KeyedHeap()
        self.idle_records: KeyedHeap[Subject] = KeyedHeap()
        self.termination = Termination.NO_CONFIG
        # A replay puts off no search: where the first run did, it has been told the picks.
        self.is_replaying = False

        # Scopes in which the next pick may have changed, and those in which a claim may start.
        self.changed_scopes: dict[Scope, None] = {}
        self.unsettled_scopes: dict[Scope, None] = {}
        # Queues with work that may not preempt again in this epoch.
        self.awaiting_epoch: dict[QueueState, None] = {}
        # Work in line that has failed on a node, with its queue.
        self.retrying: dict[Workload, QueueState] = {}
        self.changed_queues: dict[str, None] = {}
        self.decisions: list[Decision] = []
        # Each with the tenant who asked, if any.
        self.answers: list[tuple[str | None, Answered]] = []
        # About what the decisions so far take to publish.
        self.decision_bytes = 0
        self.unsaved = Unsaved()
        self.activity = Activity()

    def use_config(self, config: Config) -> None:
        self.config, self.settings = config, config.settings
        self.placing = config.settings.is_placing
        self.rules = tuple([rule for rule in self.all_rules if rule.applies(config)])
        names = sorted({name for rule in self.rules for name in rule.reads})
        self.read_by_rules = attrgetter(*names) if names else lambda _: None

    def early_submissions(self) -> list[Submission]:
        """Those that wait for the first config."""
        return [event for event in self.before_config if isinstance(event, Submission)]

    def tenant_of(self, workload: Workload) -> str | None:
        return self.queue_of(workload).spec.tenant or workload.spec.tenant

    def next_seq(self) -> int:
        self.counters.seq += 1
        return self.counters.seq

    def next_order(self) -> int:
        self.counters.order += 1
        return self.counters.order

    def leave_for_later(self, follow_up: FollowUp) -> None:
        place = self.next_order()
        self.follow_ups.put(place, follow_up)
        self.unsaved.follow_ups[place] = follow_up

    def take_follow_up(self) -> FollowUp:
        place, follow_up = next(iter(self.follow_ups.due.items()))
        self.follow_ups.put(place, None)
        if self.unsaved.follow_ups.pop(place, None) is None:
            self.unsaved.follow_ups[place] = None
        return follow_up

    def elapsed(self, time: int | None) -> int:
        """The time that an event gives by the clock, as elapsed time and no later than now."""
        if time is None:
            return self.now
        if offset := self.counters.clock_offset:
            time = max(0, time - offset)
        return min(time, self.now)

    def on_clock(self, time: int) -> int:
        return max(0, time + self.counters.clock_offset)

    def touch(self, queue: QueueState) -> None:
        """The queue's own line, use or tokens changed."""
        queue.scope.touched[queue] = None
        self.changed_scopes[queue.scope] = None
        self.changed_queues[queue.name] = None

    def advance_epoch(self) -> None:
        self.counters.epoch += 1
        while self.awaiting_epoch:
            self.touch(self.awaiting_epoch.popitem()[0])

    def drop_if_unused(self, node: Node) -> None:
        """A node that was never heard from is watched only for the sake of the work on it."""
        if node.is_known():
            return
        self.fleet.heard.pop(node, None)
        self.fleet.silent.pop(node, None)
        node.forget(keep_cordon=True)
        self.fleet.suspects.note(node)
        self.node_timers.set(node, node.name, node.maintenance_deadline())
        if node.is_unused():
            self.fleet.nodes.pop(node.name, None)
        self.unsaved.nodes[node.name] = None

    def check(self) -> None:
        """Have each owner work out its indexes afresh from the facts, and compare."""
        live = self.workloads.live.values()
        self.workloads.check()
        self.dependents.check(live)
        self.tree.check(live, self.protected)
        self.fleet.check([(workload, workload.loads) for workload in live])
        self.holds.check(list(self.tree.queues.values()))
        assert self.holding == sum(workload.phase.holds_resources for workload in live)
        for scope in {queue.scope for queue in self.tree.queues.values()}:
            own = [workload for workload in live if self.queue_of(workload).scope is scope]
            limited = [w for w in own if w.phase is Phase.ADMITTED and w.runtime_limit is not None]
            ending = [(w.release_by(w.current.time), w.current.order, w) for w in limited]
            assert scope.ending == sorted(ending), "the runs that have a limit are off"
            assert set(scope.claims) == {w for w in own if w.phase is Phase.CLAIMING}
            assert set(scope.leaving) == {w for w in own if w.phase is Phase.EVICTING}
