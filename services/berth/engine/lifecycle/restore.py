"""Works out the engine's indexes from its facts: after a restart, and for a new config."""

from berth.engine.fleet.node import Node
from berth.engine.fleet.room import Load
from berth.engine.lifecycle import transitions as lifecycle
from berth.engine.lifecycle.state import State
from berth.engine.quota.accounts import Account
from berth.engine.support.ordered import Timers
from berth.engine.workloads.shape import charge_per_pod
from berth.engine.workloads.tree import Layout
from berth.engine.workloads.workload import Workload
from berth.model.config import Config, Queue
from berth.model.state import Bucket


def lay_out(
    state: State, config: Config, retired: dict[str, Queue], buckets: dict[str, Bucket]
) -> None:
    """Build empty queues and nodes for `config`. `book` then puts each workload back."""
    state.changed_queues |= dict.fromkeys(state.layout.queues)
    state.config, state.settings = config, config.settings
    state.layout = Layout(config, retired)
    state.changed_queues |= dict.fromkeys(state.layout.queues)
    state.placing = state.layout.shared_scope is not None
    state.fleet.configure(config.settings)
    state.workload_timers, state.queue_timers = Timers(), Timers()
    state.holding = 0
    state.dirty_scopes.clear()
    state.awaiting_turnover.clear()
    for name, queue in state.layout.queues.items():
        queue.bucket = buckets.get(name) if queue.spec.rate_limit else None


def book(state: State, workloads: list[Workload]) -> None:
    """Put workloads in the books of their phases. That changes nothing that is stored."""
    unsaved, state.unsaved.workloads = state.unsaved.workloads, {}
    for workload in sorted(workloads, key=lambda workload: (workload.since, workload.arrival)):
        workload.queue = state.layout.queues[workload.queue_name]
        bind(state, workload)
        lifecycle.enter(state, workload, workload.phase)
    state.unsaved.workloads = unsaved


def bind(state: State, workload: Workload) -> None:
    """Work out what follows from a workload's priority class and from its run."""
    queue = workload.queue
    workload.preemptible, workload.grace = state.layout.terms_of(workload.priority_class)
    if workload.run is None:
        return
    demand: dict[Account, int] = {}
    loads: list[tuple[Node, Load]] = []
    for pods, grant in zip(workload.spec.all_pod_sets(), workload.run.grants, strict=True):
        for resource, flavor in grant.flavors.items():
            account = queue.account(flavor, resource)
            amount = charge_per_pod(pods.requests, resource) * grant.count
            demand[account] = demand.get(account, 0) + amount
        devices, rank = grant.devices or {}, 0
        for name, count in (grant.nodes or {}).items():
            ranks = range(rank, rank + count) if devices else ()
            seats = tuple(
                {device: lists[pod] for device, lists in devices.items()} for pod in ranks
            )
            loads.append((state.fleet.node(name), Load(pods.requests, count, seats)))
            rank += count
    workload.demand, workload.loads = demand, tuple(loads)
