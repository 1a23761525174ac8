"""Works out the engine's indexes from its facts: when it is loaded, and for a new config."""

from collections.abc import Collection, Iterable

from berth.engine.backfill.holds import Holds
from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Load
from berth.engine.lifecycle.indexes import enter, leave
from berth.engine.lifecycle.metering import take_up_records
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import Account
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.layout import Kept, Layout
from berth.engine.workloads.queue import Booking, QueueState
from berth.engine.workloads.shape import charge_per_pod
from berth.engine.workloads.tree import QueueTree
from berth.engine.workloads.workload import Workload
from berth.model.config import Config, Queue
from berth.model.quantity import NO_RESOURCES

_NO_LOAD = Load(NO_RESOURCES, 0, ())


def lay_out(
    state: State, config: Config, retired: dict[str, Queue], unbooked: Collection[Workload] = ()
) -> list[Workload]:
    """Make the queues of `config`, and give the workloads that `book` must then put in them.

    Work stays where it is, unless its queue or its choice of flavors is no longer the same.
    """
    layout, earlier, rules = Layout(config, retired), state.tree.queues, state.rules
    kept = layout.kept_from(state.tree.layout) if state.config else None
    state.use_config(config)
    if kept is None or rules != state.rules:
        kept, moved = Kept(set(), set()), list(state.workloads.live.values())
        _clear(state)
    else:
        moved = [*unbooked, *_vacate(state, earlier.keys() - kept.queues, set(unbooked))]
    state.changed_queues |= {name: None for name in earlier if name not in kept.queues}
    for scope in state.tree.lay_out(layout, kept):
        scope.version += 1
        scope.bookings.cut()
        state.changed_scopes[scope] = None
        for queue in scope.queues:
            state.changed_queues[queue.name] = None
            if queue.line.groups:
                moved += _forget_refusals(state, queue)
            if queue.spec.rate_limit and queue.name in earlier:
                queue.bucket = earlier[queue.name].bucket
    take_up_records(state)
    return moved


def _clear(state: State) -> None:
    """This is quicker than to take each workload out."""
    for workload in state.workloads.live.values():
        workload.leave_group()
    state.tree = QueueTree(state.records)
    state.fleet.configure(state.settings)
    state.holds = Holds(state.fleet, state.now)
    state.workload_timers, state.protected = KeyedHeap(), KeyedHeap()
    state.holding, state.retrying = 0, {}
    for array in state.workloads.arrays.values():
        array.clear_indexes()
    state.changed_scopes, state.unsettled_scopes, state.awaiting_epoch = {}, {}, {}


def _vacate(state: State, names: set[str], unbooked: set[Workload]) -> list[Workload]:
    live = state.workloads.live.values() if names else ()
    workloads = [each for each in live if each.queue_name in names and each not in unbooked]
    for workload in workloads:
        leave(state, state.queue_of(workload), workload, keeps_waiting=False)
    for name in names:
        state.holds.forget(state.tree.queues[name])
    return workloads


def _forget_refusals(state: State, queue: QueueState) -> list[Workload]:
    """Takes those out of the line whose choices are outdated, and gives them."""
    outdated: list[Workload] = []
    for group in queue.line.in_order:
        if group.shape.is_outdated():
            outdated += group.members()
        else:
            queue.line.wait(group, None)
    for workload in outdated:
        leave(state, queue, workload, keeps_waiting=True)
    state.touch(queue)
    return outdated


def book(state: State, workloads: Iterable[Workload]) -> None:
    """Put workloads in the indexes of their phases. That changes nothing that is stored."""
    for workload in sorted(workloads, key=lambda workload: (workload.since, workload.arrival)):
        queue = state.queue_of(workload)
        bind(state, queue, workload)
        enter(state, queue, workload)


def bind(state: State, queue: QueueState, workload: Workload) -> None:
    """Work out what follows from a workload's priority class and from its run."""
    workload.terms = state.tree.terms_of(workload.priority_class)
    if workload.run is None:
        return
    demand: dict[Account, int] = {}
    loads: list[tuple[Node, Load]] = []
    for pods, grant in zip(workload.spec.all_pod_sets(), workload.run.grants, strict=True):
        for resource, flavor in grant.flavors.items():
            amount = charge_per_pod(pods.requests, resource) * grant.count
            account = (queue.open_account if amount else queue.account)(flavor, resource)
            demand[account] = demand.get(account, 0) + amount
        devices, rank = grant.devices or {}, 0
        for name, count in (grant.nodes or {}).items():
            ranks = range(rank, rank + count) if devices else ()
            by_pod = [{device: lists[pod] for device, lists in devices.items()} for pod in ranks]
            loads.append((state.fleet.node(name), Load(pods.requests, count, tuple(by_pod))))
            rank += count
    workload.demand, workload.loads = demand, tuple(loads)


def absorb_fleet_changes(state: State) -> None:
    """Nodes that came or went change the shares, and what could ever fit."""
    altered = state.fleet.survey()
    if (scope := state.tree.shared_scope) is not None:
        state.tree.share_out(state.fleet.capacity)
        if scope.holding_trees:  # An empty load makes the forecasts look at a node again.
            scope.log(Booking(0, 0, None, {}, tuple([(node, _NO_LOAD) for node in altered])))
        scope.version += 1
        for queue in scope.queues:
            if queue.pending:
                queue.line.reconsider_all()
                state.touch(queue)


def absorb_suspicions(state: State) -> None:
    """Work may have come to keep off other nodes than it did."""
    suspects = state.fleet.suspects
    version, resting = suspects.version, suspects.resting
    suspects.review(len(state.fleet.index.matcher.open))
    if suspects.version != version and (scope := state.tree.shared_scope) is not None:
        scope.version += 1
        state.changed_scopes[scope] = None
        everybody = (
            [queue for queue in scope.queues if queue.pending]
            if resting != suspects.resting
            else []
        )
        for queue in dict.fromkeys(everybody or state.retrying.values()):
            queue.line.reconsider_all()
            state.touch(queue)
