"""What goes with any change to a node: its claims, its indexes, its timer, and storing it."""

from collections.abc import Iterator
from contextlib import contextmanager

from berth.engine.fleet.node import Node
from berth.engine.lifecycle.state import State
from berth.engine.lifecycle.transitions import withdraw_claim
from berth.engine.support.ordered import earlier
from berth.model.limits import to_millis


@contextmanager
def altering(state: State, node: Node) -> Iterator[None]:
    """A claim on a node that changes is planned afresh."""
    for work in list(node.residents):
        withdraw_claim(state, state.workloads.live[work.id])
    with state.fleet.altering(node):
        yield
    save(state, node)


def save(state: State, node: Node) -> None:
    state.unsaved.nodes[node.name] = None
    set_timer(state, node)


def set_timer(state: State, node: Node) -> None:
    time, rules = None, state.settings.node_pressure
    if node.lost_since is not None:
        time = node.lost_since + to_millis(state.settings.forget_nodes_after_seconds)
    elif node.relieved_since is not None and rules is not None:
        time = node.relieved_since + to_millis(rules.reopen_after_seconds)
    time = earlier(time, earlier(node.maintenance_deadline(), node.streak_deadline()))
    state.node_timers.set(node, node.name, time)
