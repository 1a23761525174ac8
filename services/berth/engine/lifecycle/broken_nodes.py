"""Tells a broken node from broken work, and closes it.

A run of failures on a node is its *streak*. That alone only makes the node *rest*, for those whose
work failed there. It is closed for all once such work is seen to succeed elsewhere.
"""

from berth.engine.fleet.node import STREAK_MEMORY, Node
from berth.engine.lifecycle.node_changes import altering, save
from berth.engine.lifecycle.state import State
from berth.engine.workloads.workload import Workload
from berth.model.config import BrokenNodes
from berth.model.limits import to_millis
from berth.model.state import Phase, Streak

_MAX_AVOIDED_NODES = 64
_MAX_OWNERS = 8
# So many successes elsewhere close a node, or `failures` if that is fewer.
_PROOFS = 3


def avoid(workload: Workload, nodes: list[str]) -> None:
    earlier = [name for name in workload.avoid_nodes if name not in nodes]
    workload.avoid_nodes = (*earlier, *nodes[-_MAX_AVOIDED_NODES:])[-_MAX_AVOIDED_NODES:]


def note_failure(state: State, workload: Workload, nodes: list[str], is_blamed: bool) -> None:
    """The attempt failed, timed out or stopped on one of these, for which that may be to blame."""
    rules, run = state.settings.broken_nodes, workload.current
    is_new = len(nodes) == 1 and nodes[0] not in workload.avoid_nodes
    avoid(workload, nodes)
    if rules is None or not state.placing or not workload.loads:
        return
    run.backs_off = True
    _refund(state, workload)
    if not (is_new and is_blamed and (node := state.fleet.nodes[nodes[0]]).seen):
        return
    streak = node.streak = node.streak or Streak(state.now, state.now)
    earlier = _streaks_with(state, workload)
    for other, _ in earlier:
        _discount(state, other, workload.owner(), rules)
    if not earlier:
        _count(workload, streak)
    streak.count, streak.last = streak.count + 1, state.now
    _judge(state, node, streak, rules)
    if not streak.closings:
        run.failed_on = node.name
    elif run.may_retry:
        workload.retries -= 1  # Its release counts it again.


def note_success(state: State, workload: Workload) -> None:
    rules, suspects = state.settings.broken_nodes, state.fleet.suspects
    assert rules is not None
    for node, _ in workload.loads:
        # Work that began earlier does not show that anything can still start there.
        if node.streak is not None and workload.current.time >= node.streak.since:
            forgive(state, node)
    proven = _streaks_with(state, workload)
    for _, streak in proven:
        streak.proofs += 1
    for node in suspects.failing.values() if len(suspects.failing) <= _MAX_AVOIDED_NODES else ():
        if (own := node.streak) and own.owners.get(workload.owner()) is False:
            own.owners[workload.owner()] = True
            proven.append((node, own))
    for node, streak in proven:
        runs = [work.run for work in node.residents if work.phase is Phase.ADMITTED]
        # What has started there since may yet succeed.
        if streak.closings or any(run and run.time >= streak.last for run in runs):
            save(state, node)
        else:
            _judge(state, node, streak, rules, may_rest=False)


def forgive(state: State, node: Node) -> None:
    if node.streak is not None and node.streak.is_closed:
        with altering(state, node):
            node.streak = None
    elif node.streak is not None:
        node.streak = None
        _save(state, node)


def on_timer(state: State, node: Node) -> None:
    """It is tried again. The next failure then counts on top of the earlier ones."""
    if (streak := node.streak) is None or streak.until is None:
        forgive(state, node)
        return
    with altering(state, node):
        streak.until, streak.is_closed, streak.last = None, False, state.now


def _streaks_with(state: State, workload: Workload) -> list[tuple[Node, Streak]]:
    """The other nodes in whose streak one of its failures is."""
    found, here = [], workload.nodes() if workload.past else ()
    for past in workload.past:
        node = state.fleet.suspects.failing.get(past.failed_on or "")
        if node and node.streak and node.streak.since <= past.released and node.name not in here:
            found.append((node, node.streak))
    return found


def _refund(state: State, workload: Workload) -> None:
    """A failure on a node that has been closed since costs no retry."""
    closed = {node.name for node, streak in _streaks_with(state, workload) if streak.closings}
    for past in workload.past:
        if past.failed and past.failed_on in closed:
            past.failed_on = None
            workload.retries -= 1


def _count(workload: Workload, streak: Streak) -> None:
    owner = workload.owner()
    # Somebody who tries one thing after another by hand is not losing a line of work.
    is_in_a_row = workload.spec.max_retries > 0 or workload.submitted <= streak.last
    if is_in_a_row and (owner in streak.in_a_row or len(streak.in_a_row) < _MAX_OWNERS):
        streak.in_a_row[owner] = streak.in_a_row.get(owner, 0) + 1
    is_last_try = workload.current.may_retry and workload.retries >= workload.spec.max_retries
    if is_last_try and len(streak.owners) < _MAX_OWNERS:
        streak.owners.setdefault(owner, False)


def _discount(state: State, node: Node, owner: str, rules: BrokenNodes) -> None:
    """What failed there has failed elsewhere too."""
    streak = node.streak
    assert streak is not None
    if (left := streak.in_a_row.pop(owner, 0) - 1) > 0:
        streak.in_a_row[owner] = left
    if not streak.is_closed and sum(streak.in_a_row.values()) < rules.failures:
        streak.until = None
    _save(state, node)


def _judge(
    state: State, node: Node, streak: Streak, rules: BrokenNodes, may_rest: bool = True
) -> None:
    if not streak.is_closed and _is_proven(streak, rules) and _may_close(state, rules):
        with altering(state, node):
            streak.until, streak.is_closed = _after(state, rules, streak.closings), True
            streak.closings += 1
        return
    if may_rest and streak.until is None and sum(streak.in_a_row.values()) >= rules.failures:
        streak.until = _after(state, rules, streak.rests)
        streak.rests += 1
    _save(state, node)


def _is_proven(streak: Streak, rules: BrokenNodes) -> bool:
    """Work with no retry proves less, so there each user's counts once, and in a long streak."""
    others = sum(streak.owners.values()) if streak.count >= rules.failures else 0
    return streak.proofs + others >= min(_PROOFS, rules.failures)


def _may_close(state: State, rules: BrokenNodes) -> bool:
    fleet = state.fleet
    closed, left = len(fleet.suspects.closed), len(fleet.index.matcher.open)
    most = max(1, int((closed + left) * rules.max_closed_percent) // 100)
    return left > 1 and closed < most and rules.max_closed_percent > 0


def _after(state: State, rules: BrokenNodes, times: int) -> int:
    first = to_millis(rules.close_seconds)
    return state.now + min(first << min(times, 32), max(first, STREAK_MEMORY))


def _save(state: State, node: Node) -> None:
    state.fleet.suspects.note(node)
    save(state, node)
