"""The engine's state as stored facts."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from msgspec.structs import astuple, replace

from berth.engine.fleet.node import Node
from berth.engine.lifecycle.registry import Unsaved
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.table import ARRAY, FINISHED
from berth.engine.workloads.array import ASLEEP, Array
from berth.engine.workloads.workload import Workload
from berth.model.config import Queue
from berth.model.state import Counters, Facts, NodeFacts, Progress

T = TypeVar("T")

_PART_SIZE = 5000
_PROGRESS_FIELDS = len(Progress.__struct_fields__)
_NODE_FIELDS = len(NodeFacts.__struct_fields__)


def changes(state: State) -> Facts:
    unsaved, state.unsaved = state.unsaved, Unsaved()
    nodes, queues = state.fleet.nodes, state.tree.queues
    return Facts(
        _counters(state),
        config=state.config if unsaved.config else None,
        retired_queues=_retired(state) if unsaved.config else {},
        before_config=unsaved.before_config if state.config is None else [],
        endings=unsaved.endings,
        submissions=[spec for w, spec in unsaved.submitted.items() if w.phase is not FINISHED],
        progress=[_progress(state, w) for w in unsaved.workloads if w.phase is not FINISHED],
        nodes={name: _node_facts(nodes.get(name)) for name in unsaved.nodes},
        buckets={name: queues[name].bucket if name in queues else None for name in unsaved.buckets},
        early_cancels=unsaved.early_cancels,
        early_gates=unsaved.early_gates,
        follow_ups=unsaved.follow_ups,
        sleepers=_sleepers(unsaved.sleepers),
        records=[(subject, state.records.get(subject)) for subject in unsaved.records],
    )


def snapshot(state: State) -> Iterator[Facts]:
    counters, heard = _counters(state), state.fleet.heard
    buckets = {name: queue.bucket for name, queue in state.tree.queues.items() if queue.bucket}
    yield Facts(counters, state.config, _retired(state), buckets={**buckets})
    for events in _parts(state.before_config):
        yield Facts(counters, before_config=events)
    for endings in _parts(state.workloads.endings.values()):
        yield Facts(counters, endings=endings)
    for cancels in _parts(state.workloads.early_cancels.items()):
        yield Facts(counters, early_cancels=[(*key, time) for key, time in cancels])
    for gates in _parts(state.workloads.early_gates.items()):
        yield Facts(counters, early_gates=[(*key, early) for key, early in gates])
    for follow_ups in _parts(state.follow_ups.due.items()):
        yield Facts(counters, follow_ups=dict(follow_ups))
    for records in _parts(state.records.items()):
        yield Facts(counters, records=[*records])
    for nodes in _parts(state.fleet.nodes.values()):
        yield Facts(
            counters,
            nodes={node.name: _node_facts(node) for node in nodes},
            heard={node.name: heard[node] for node in nodes if node in heard},
            missing=[(n.name, *run, time) for n in nodes for run, time in n.missing_since.items()],
        )
    for workloads in _parts(state.workloads.live.values()):
        submissions = [workload.submission() for workload in workloads if not workload.is_task()]
        progress = [_progress(state, workload) for workload in workloads]
        yield Facts(counters, submissions=submissions, progress=progress)
    arrays = sorted(state.workloads.arrays.values(), key=lambda array: array.head.arrival)
    for tasks in _parts((array, p) for array in arrays for p in array.sleepers_with_news()):
        yield Facts(counters, sleepers=_sleepers(tasks))


def _sleepers(tasks: Iterable[tuple[Array, int]]) -> dict[str, tuple[int, int]]:
    return {
        array.id_at(position): (array.unmet[position], array.since[position])
        for array, position in tasks
        if array.states[position] in ASLEEP
    }


def _counters(state: State) -> Counters:
    return replace(state.counters, now=state.now, remembered=len(state.workloads.endings))


def _retired(state: State) -> dict[str, Queue]:
    return {name: queue.spec for name, queue in state.tree.queues.items() if queue.retired}


def _progress(state: State, workload: Workload) -> Progress:
    if workload.phase is ARRAY:
        state.workloads.arrays[workload.id].pack()
    return Progress(*astuple(workload)[:_PROGRESS_FIELDS])


def _node_facts(node: Node | None) -> NodeFacts | None:
    return None if node is None or node.is_unused() else NodeFacts(*astuple(node)[:_NODE_FIELDS])


def _parts(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while part := list(islice(iterator, _PART_SIZE)):
        yield part
