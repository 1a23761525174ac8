"""The engine's state as stored facts, and back."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from msgspec.structs import astuple, replace

from berth.engine.fleet.node import Node
from berth.engine.handlers import nodes as node_life
from berth.engine.lifecycle.restore import book, lay_out
from berth.engine.lifecycle.state import State, Unsaved
from berth.engine.workloads.workload import Workload
from berth.model.config import Config, Queue
from berth.model.events import Adopted, Submitted
from berth.model.state import Bucket, Counters, Facts, NodeFacts, Phase, Progress

T = TypeVar("T")

_PART_SIZE = 5000
_PROGRESS_FIELDS = len(Progress.__struct_fields__)
_NODE_FIELDS = len(NodeFacts.__struct_fields__)


def changes(state: State) -> Facts:
    unsaved, state.unsaved = state.unsaved, Unsaved()
    nodes, queues = state.fleet.nodes, state.layout.queues
    return Facts(
        _counters(state),
        config=state.config if unsaved.config else None,
        retired_queues=_retired(state) if unsaved.config else {},
        before_config=unsaved.before_config if state.config is None else [],
        endings=unsaved.endings,
        submissions=[w.spec for w in unsaved.submitted if w.phase is not Phase.FINISHED],
        progress=[_progress(w) for w in unsaved.workloads if w.phase is not Phase.FINISHED],
        nodes={name: _node_facts(nodes.get(name)) for name in unsaved.nodes},
        buckets={name: queues[name].bucket if name in queues else None for name in unsaved.buckets},
        early_cancels=unsaved.early_cancels,
    )


def snapshot(state: State) -> Iterator[Facts]:
    counters, heard = _counters(state), state.fleet.heard
    buckets = {name: queue.bucket for name, queue in state.layout.queues.items() if queue.bucket}
    yield Facts(counters, state.config, _retired(state), buckets={**buckets})
    for events in _parts(state.before_config):
        yield Facts(counters, before_config=events)
    for endings in _parts(state.endings.values()):
        yield Facts(counters, endings=endings)
    for cancels in _parts(state.early_cancels.items()):
        yield Facts(counters, early_cancels=[(*key, time) for key, time in cancels])
    for nodes in _parts(state.fleet.nodes.values()):
        yield Facts(
            counters,
            nodes={node.name: _node_facts(node) for node in nodes},
            heard={node.name: heard[node] for node in nodes if node in heard},
            missing=[(n.name, *run, time) for n in nodes for run, time in n.missing_since.items()],
        )
    for workloads in _parts(state.workloads.values()):
        submissions = [workload.spec for workload in workloads]
        yield Facts(counters, submissions=submissions, progress=list(map(_progress, workloads)))


def load(saved: Iterable[Facts]) -> State:
    state = State()
    config: Config | None = None
    retired: dict[str, Queue] = {}
    specs: dict[str, Submitted | Adopted] = {}
    progress: dict[str, Progress] = {}
    nodes: dict[str, NodeFacts | None] = {}
    buckets: dict[str, Bucket | None] = {}
    heard: dict[str, int] = {}
    missing: list[tuple[str, str, int, int]] = []
    for facts in saved:
        state.counters, state.now = replace(facts.counters), facts.counters.now
        if facts.config is not None:
            config, retired = facts.config, facts.retired_queues
        state.before_config += facts.before_config
        # Endings come first, as an id that has been forgotten may be in use again.
        for ending in facts.endings:
            specs.pop(ending.id, None)
            progress.pop(ending.id, None)
        _remember(state, facts)
        specs.update((spec.id, spec) for spec in facts.submissions)
        progress.update((entry.id, entry) for entry in facts.progress)
        nodes |= facts.nodes
        buckets |= facts.buckets
        heard |= facts.heard
        missing += facts.missing

    state.fleet.nodes = {name: Node(*astuple(facts)) for name, facts in nodes.items() if facts}
    state.fleet.configure(state.settings)
    if config is not None:
        state.before_config = []
        lay_out(
            state, config, retired, {name: bucket for name, bucket in buckets.items() if bucket}
        )
        queues = state.layout.queues
        for id_, entry in progress.items():
            state.workloads[id_] = Workload(
                *astuple(entry), spec=specs[id_], queue=queues[entry.queue_name]
            )
        book(state, list(state.workloads.values()))
        state.resume_at = state.now  # A round works out the holds and the queues' timers.
    node_life.watch_nodes(state, heard, missing)
    state.activity.reported_seq = state.counters.seq
    return state


def _remember(state: State, facts: Facts) -> None:
    for ending in facts.endings:
        state.endings.pop(ending.id, None)
        state.endings[ending.id] = ending
    while len(state.endings) > facts.counters.remembered:
        state.endings.popitem(last=False)
    for tenant, id_, time in facts.early_cancels:
        state.early_cancels.pop((tenant, id_), None)
        if time is not None:
            state.early_cancels[tenant, id_] = time


def _counters(state: State) -> Counters:
    return replace(state.counters, now=state.now, remembered=len(state.endings))


def _retired(state: State) -> dict[str, Queue]:
    return {name: queue.spec for name, queue in state.layout.queues.items() if queue.retired}


def _progress(workload: Workload) -> Progress:
    return Progress(*astuple(workload)[:_PROGRESS_FIELDS])


def _node_facts(node: Node | None) -> NodeFacts | None:
    return None if node is None or node.is_unused() else NodeFacts(*astuple(node)[:_NODE_FIELDS])


def _parts(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while part := list(islice(iterator, _PART_SIZE)):
        yield part
