"""Under placement, each kind of pod needs room on the nodes, unless there is work to evict."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from berth.engine.admission.preemption import has_own_victims, may_reclaim
from berth.engine.admission.request import Request
from berth.engine.admission.rules.quota import having
from berth.engine.admission.rules.rule import Blocked, Rule, Words
from berth.engine.fleet.dry_run import has_room_when_empty
from berth.engine.fleet.gang import ANY_TAINT, ANYWHERE, Gang, PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.placement import Placer
from berth.engine.support.conditions import ALWAYS, Condition, Gauge, any_of, at_least, below
from berth.engine.workloads.shape import Choice
from berth.model.config import Config
from berth.model.explanation import Explanation
from berth.model.quantity import MILLI, Resources
from berth.model.status import NodeReason, WaitReason
from berth.model.text import counted

_REMEDIES = {
    NodeReason.LOST: "Bring back {nodes} that stopped reporting.",
    NodeReason.CORDONED: "Reopen {nodes} with `berth cordon --undo`.",
    NodeReason.FAULT: "Mend {nodes} that cannot start work: `berth nodes` says what is wrong.",
    NodeReason.PRESSURE: "Free memory or disk on {nodes} under pressure.",
    NodeReason.RUNS_NO_COMMANDS: "Start an agent that runs commands, with `berth agent --run`.",
    NodeReason.TAINT: "Tolerate the taint {key}, which keeps it off {nodes}.",
    NodeReason.MAINTENANCE: "Submit it with a time limit that ends before the maintenance of "
    "{nodes}: `berth nodes` says when.",
    NodeReason.NO_UNIFORMITY_LABEL: "Give the label {key} to {nodes} without it.",
}
# To how many bits a request is rounded down, in the search for a gauge that others share.
_PRECISIONS = 1, 4
# With more resources than this, a request is not taken apart.
_FEW_RESOURCES = 8


class PodsThatFit(Gauge, frozen=True):
    """In the best domain, if there is a label. It counts no further than `enough`."""

    fleet: Fleet
    kind: PodKind
    label: str | None
    enough: int

    def read(self) -> int:
        return Placer(self.fleet, {}).count(self.kind, self.label, self.enough)


# Makes a gauge like `PodsThatFit` from its last three fields.
Counting = Callable[[PodKind, str | None, int], Gauge]


def lack_of_room(gang: Gang, label: str | None, counting: Counting) -> Condition | None:
    """What the first kind of pod that lacks room waits for, or None if each has enough.

    It is put in the least demanding terms that still lack room, so that unlike work shares it.
    """
    for kind, wanted in gang.totals():
        enough = _power_above(wanted)
        if counting(kind, label, enough).read() >= wanted:
            continue
        for looser in _smaller, _less_constrained:
            lacking = (k for k in looser(kind) if counting(k, label, enough).read() < wanted)
            kind = next(lacking, kind)
        return at_least(counting(kind, label, enough), wanted)
    return None


def may_evict(request: Request, choice: Choice) -> Condition:
    return any_of([has_own_victims(request), may_reclaim(request, choice.demand)])


class Nodes(Rule):
    reasons = WaitReason.NO_NODE_FITS, WaitReason.NO_UNIFORM_DOMAIN
    reads = "avoid_nodes", "runtime_limit", "grace"

    def applies(self, config: Config) -> bool:
        return config.settings.placement != "None"

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        if (gang := request.gang_of(choice)) is None:
            return None
        fleet = request.pool.fleet
        counting = partial(PodsThatFit, fleet)
        reason, room = WaitReason.NO_NODE_FITS, lack_of_room(gang, None, counting)
        if room is None and gang.uniformity_label is not None:
            reason = WaitReason.NO_UNIFORM_DOMAIN
            room = lack_of_room(gang, gang.uniformity_label, counting)
        if room is None:
            return None
        if not has_room_when_empty(fleet, gang):
            return Blocked(reason, at_least(_Reshapes(fleet), fleet.index.version + 1))
        until = any_of([room, may_evict(request, choice)])
        return None if until.is_met() else Blocked(reason, until)

    def may_refuse(self, request: Request, choice: Choice) -> Condition:
        if choice.gang is None or len(choice.gang.parts) > 1:
            return ALWAYS
        kind, wanted = choice.gang.parts[0]
        larger = Resources({name: _round_up(each) for name, each in kind.requests.pairs})
        fleet, label = request.pool.fleet, choice.gang.uniformity_label
        roomier = replace(kind, requests=larger)
        return below(PodsThatFit(fleet, roomier, label, _power_above(wanted)), wanted)

    def explain(self, request: Request, explanation: Explanation) -> Words:
        if explanation.reason is WaitReason.NO_UNIFORM_DOMAIN:
            label = request.shape.uniformity_label
            return f"its pods fit on the nodes, but not on nodes with one value of {label}", [
                f"Submit it without uniformityLabel: {label}, or with fewer pods."
            ]
        best = max(explanation.node_findings, key=lambda finding: finding.fitted)
        if not best.total:
            return "no node has reported yet", ["Start `berth agent` on a machine."]
        reasons = {group.reason for group in best.excluded}
        remedies = [
            _REMEDIES[group.reason].format(key=group.key, nodes=counted(group.nodes, "node"))
            for group in best.excluded
            if group.reason in _REMEDIES
        ]
        more_nodes = "Add nodes that suit it."
        if best.fitted:
            answer = f"only {best.fitted} of the {best.needed} pods that it needs have a node"
            if any(pods.one_per_node for pods in request.shape.pod_sets):
                answer += " of their own"
            remedies.append(f"Submit it with minCount: {best.fitted}.")
        elif NodeReason.INSUFFICIENT in reasons or best.usable:
            answer, more_nodes = (
                "no node has room for its pods now",
                "Wait, or add nodes that suit it.",
            )
        else:
            explanation.preemption, explanation.remedies = None, []
            if reasons - {NodeReason.LOST, NodeReason.CORDONED} == {NodeReason.RUNS_NO_COMMANDS}:
                return (
                    "it has a command, and the agents of the open nodes do not run commands",
                    remedies,
                )
            if NodeReason.MAINTENANCE in reasons:
                return "it could still be running when its nodes go into maintenance", remedies
            too_small = [each.key for each in best.excluded if each.reason is NodeReason.TOO_SMALL]
            remedies += [
                f"Ask for less {key} in each pod, and for more pods."
                for key in too_small
                if key in request.pool.fleet.capacity
            ]
            answer = "no open node could take its pods, even if it were empty"
            return answer, [*remedies, more_nodes]
        has_quota = not request.queue.catalog.shares_fleet and not having(explanation, "Short")
        return "quota allows it, but " * has_quota + answer, [*remedies, more_nodes]


class _Reshapes(Gauge, frozen=True):
    fleet: Fleet

    def read(self) -> int:
        return self.fleet.index.version


def _smaller(kind: PodKind) -> Iterator[PodKind]:
    wanted = [pair for pair in kind.requests.pairs if pair[1]]
    alone = [[pair] for pair in wanted] if 1 < len(wanted) <= _FEW_RESOURCES else []
    for bits in _PRECISIONS:
        for pairs in *alone, wanted:
            requests = Resources({name: _round_down(each, bits) for name, each in pairs})
            yield replace(kind, requests=requests)


def _less_constrained(kind: PodKind) -> Iterator[PodKind]:
    yield replace(kind, constraints=ANYWHERE)
    yield replace(kind, constraints=replace(kind.constraints, tolerations=ANY_TAINT))


def _round_down(amount: int, bits: int) -> int:
    """Whole units stay whole, as a GPU that is nearly free is not free."""
    unit = MILLI if amount >= MILLI else 1
    dropped = max(0, (amount // unit).bit_length() - bits)
    return (amount // unit >> dropped << dropped) * unit


def _round_up(amount: int) -> int:
    return _power_above(-(-amount // MILLI)) * MILLI if amount else 0


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()
