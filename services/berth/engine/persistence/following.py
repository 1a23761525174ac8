"""Takes stored facts into the state, at a cost that follows them. It decides nothing."""

from collections.abc import Iterable
from itertools import chain

from msgspec.structs import astuple, replace

from berth.engine.handlers.nodes import watch_nodes
from berth.engine.lifecycle import metering
from berth.engine.lifecycle.clock import pass_time
from berth.engine.lifecycle.dependencies import stop_awaiting
from berth.engine.lifecycle.dependents import awaited_by, wait_order
from berth.engine.lifecycle.indexes import leave
from berth.engine.lifecycle.restore import book, lay_out
from berth.engine.lifecycle.state import State
from berth.engine.workloads.size import size_of
from berth.engine.workloads.workload import Workload
from berth.model.events import Adopted, Submitted
from berth.model.state import Facts, NodeFacts, Phase, Progress


def follow(state: State, stored: Iterable[Facts]) -> None:
    """Of a thing that changed more than once, only the last state is put in the indexes."""
    merged = Facts(state.counters)
    specs: dict[str, Submitted | Adopted] = {}
    progress: dict[str, Progress] = {}
    live = state.workloads.live
    for facts in stored:
        # Endings come first, as an id that has been forgotten may be in use again.
        for id_ in chain([ending.id for ending in facts.endings], facts.sleepers):
            specs.pop(id_, None)
            progress.pop(id_, None)
            merged.sleepers.pop(id_, None)
            if workload := live.get(id_):
                leave(state, state.queue_of(workload), workload, keeps_waiting=False)
                stop_awaiting(state, workload)
                state.touch(state.queue_of(workload))
                state.workloads.remove(workload)
        _remember(state, facts)
        specs.update((spec.id, spec) for spec in facts.submissions)
        progress.update((entry.id, entry) for entry in facts.progress)
        _merge(merged, facts)

    # Arrays come first, as their tasks share their submissions.
    entries = sorted(progress.values(), key=lambda entry: entry.phase is not Phase.ARRAY)
    changed = [_renewed(state, entry, specs.get(entry.id)) for entry in entries]
    for id_, (unmet, since) in merged.sleepers.items():
        task = state.workloads.find_task(id_)
        assert task is not None, f"{id_} is asleep in no array"
        array, position = task
        array.unmet[position], array.since[position] = unmet, since
    for workload in sorted([each for each in changed if each.waits], key=wait_order):
        state.dependents.add(workload, awaited_by(workload))
    if state.counters.epoch != merged.counters.epoch:
        state.advance_epoch()
    state.counters = replace(merged.counters)
    for subject, record in merged.records:
        metering.take(state, subject, record)
    pass_time(state, state.counters.now)
    state.before_config += merged.before_config
    for name, node in merged.nodes.items():
        _take_node(state, name, node)
    if merged.config is not None:
        state.before_config = []
        changed = lay_out(state, merged.config, merged.retired_queues, changed)
    for name, bucket in merged.buckets.items():
        if (queue := state.tree.queues.get(name)) and queue.spec.rate_limit:
            queue.bucket = bucket
    book(state, changed)
    if merged.nodes:
        watch_nodes(state, merged.heard, merged.missing)
    state.activity.reported_seq = state.counters.seq
    state.activity.reblocked.clear()


def _merge(merged: Facts, facts: Facts) -> None:
    merged.counters = facts.counters
    if facts.config is not None:
        merged.config, merged.retired_queues = facts.config, facts.retired_queues
    merged.before_config += facts.before_config
    merged.nodes |= facts.nodes
    merged.buckets |= facts.buckets
    merged.sleepers |= facts.sleepers
    merged.heard |= facts.heard
    merged.missing += facts.missing
    merged.records += facts.records


def _remember(state: State, facts: Facts) -> None:
    known = state.workloads
    for ending in facts.endings:
        known.remember(ending)
    while len(known.endings) > facts.counters.remembered:
        known.endings.popitem(last=False)
    for tenant, id_, time in facts.early_cancels:
        known.early_cancels.pop((tenant, id_), None)
        if time is not None:
            known.early_cancels[tenant, id_] = time
    for tenant, is_operator, id_, gates in facts.early_gates:
        known.early_gates.pop((tenant, is_operator, id_), None)
        if gates is not None:
            known.early_gates[tenant, is_operator, id_] = gates
    for place, follow_up in facts.follow_ups.items():
        state.follow_ups.put(place, follow_up)


def _renewed(state: State, entry: Progress, spec: Submitted | Adopted | None) -> Workload:
    """A workload with this progress, in the registry but in no index."""
    if (workload := state.workloads.live.get(entry.id)) is None:
        if spec is None:
            task = state.workloads.find_task(entry.id)
            assert task is not None, f"{entry.id} has progress but no submission"
            spec = task[0].head.spec
        size = size_of(spec) if spec.id == entry.id else 0
        spec.time = None  # Older states have it, beside `submitted`.
        workload = Workload(*astuple(entry), spec=spec, name=spec.name, size=size)
        state.workloads.add(workload)
        return workload
    keeps_waiting = entry.since == workload.since and entry.phase.is_pending
    leave(state, state.queue_of(workload), workload, keeps_waiting)
    awaited = awaited_by(workload)
    for name in Progress.__struct_fields__:
        setattr(workload, name, getattr(entry, name))
    workload.drop_derived()
    if awaited:
        state.dependents.remove(workload, awaited.keys() - awaited_by(workload).keys())
    if entry.phase is Phase.ARRAY:
        state.workloads.arrays[entry.id].unpack()
    return workload


def _take_node(state: State, name: str, facts: NodeFacts | None) -> None:
    fleet = state.fleet
    with fleet.altering(node := fleet.node(name)):
        node.take_facts(facts or NodeFacts(name))
    if facts is None:
        state.node_timers.set(node, name, None)
        del fleet.nodes[name]
