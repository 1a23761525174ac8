"""Under placement, each kind of pod needs room on the nodes, unless there is work to evict."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from berth.engine.admission.preemption import has_own_victims, has_unmetered_rivals, may_reclaim
from berth.engine.admission.request import Request
from berth.engine.admission.rules import node_words
from berth.engine.admission.rules.rule import Blocked, Rule, Words
from berth.engine.fleet.gang import ANY_TAINT, ANYWHERE, Part, PodKind
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.placement import Placer
from berth.engine.fleet.room import round_down
from berth.engine.fleet.when_empty import has_room_when_empty
from berth.engine.support.conditions import ALWAYS, Condition, Gauge, any_of, at_least, below
from berth.engine.workloads.shape import Choice
from berth.model.config import Config
from berth.model.explanation import Explanation
from berth.model.quantity import MILLI, Resources
from berth.model.status import WaitReason

# To how many bits a request is rounded down, in the search for a gauge that others share.
_PRECISIONS = 1, 4
# With more resources than this, a request is not taken apart.
_FEW_RESOURCES = 8


class PodsThatFit(Gauge, frozen=True):
    """In the best domain, if they need one. It counts no further than `enough`."""

    fleet: Fleet
    kind: PodKind
    enough: int

    def read(self) -> int:
        return Placer(self.fleet, {}).count(self.kind, self.enough)


# Makes a gauge like `PodsThatFit` from its last two fields.
Counting = Callable[[PodKind, int], Gauge]


def lack_of_room(request: Request, parts: Iterable[Part], counting: Counting) -> Condition | None:
    """What the first kind of pod that lacks room waits for, or None if each has enough.

    It is put in the least demanding terms that still lack room, so that unlike work shares it.
    """
    for kind, wanted in parts:
        enough = _power_above(wanted)
        if counting(kind, enough).read() >= wanted:
            continue
        for looser in _smaller, _less_constrained:
            kind = next((k for k in looser(kind) if counting(k, enough).read() < wanted), kind)
        room = at_least(counting(kind, enough), wanted)
        if kind.constraints.avoids:  # It may come to avoid others.
            return any_of([room, _reshaped(request.pool.fleet, suspects_too=True)])
        return room
    return None


def may_evict(request: Request, choice: Choice) -> Condition:
    rivals = may_reclaim(request, choice.demand), has_unmetered_rivals(request, choice.demand)
    return any_of([has_own_victims(request), *rivals])


class Nodes(Rule):
    reasons = WaitReason.NO_NODE_FITS, WaitReason.NO_UNIFORM_DOMAIN, WaitReason.NO_TOPOLOGY
    reads = "avoid_nodes", "retries", "waited", "spec.user", "runtime_limit", "terms.grace"

    def applies(self, config: Config) -> bool:
        return config.settings.is_placing

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        if (gang := request.gang_of(choice)) is None:
            return None
        fleet = request.pool.fleet
        counting = partial(PodsThatFit, fleet)
        reason, room = WaitReason.NO_NODE_FITS, lack_of_room(request, gang.totals, counting)
        if room is None and gang.keeps_together():
            reason, room = WaitReason.NO_UNIFORM_DOMAIN, lack_of_room(request, gang.needs, counting)
        if room is None:
            return None
        if not has_room_when_empty(fleet, gang):
            return Blocked(reason, _reshaped(fleet, bool(gang.parts[0][0].constraints.avoids)))
        until = any_of([room, may_evict(request, choice)])
        return None if until.is_met() else Blocked(reason, until)

    def may_refuse(self, request: Request, choice: Choice) -> Condition:
        if (gang := request.gang_of(choice)) is None or len(gang.parts) > 1:
            return ALWAYS
        kind, wanted = gang.needs[0]
        larger = Resources({name: _round_up(each) for name, each in kind.requests.pairs})
        roomier = replace(kind, requests=larger)
        return below(PodsThatFit(request.pool.fleet, roomier, _power_above(wanted)), wanted)

    def explain(self, request: Request, explanation: Explanation) -> Words:
        if explanation.reason is WaitReason.NO_TOPOLOGY:
            return node_words.no_topology(request)
        if explanation.reason is WaitReason.NO_UNIFORM_DOMAIN:
            return node_words.no_domain(request, explanation)
        return node_words.no_node(request, explanation)


class _Reshapes(Gauge, frozen=True):
    fleet: Fleet
    suspects_too: bool

    def read(self) -> int:
        return self.fleet.index.version + self.suspects_too * self.fleet.suspects.version


def _reshaped(fleet: Fleet, suspects_too: bool = False) -> Condition:
    gauge = _Reshapes(fleet, suspects_too)
    return at_least(gauge, gauge.read() + 1)


def _smaller(kind: PodKind) -> Iterator[PodKind]:
    wanted = [pair for pair in kind.requests.pairs if pair[1]]
    alone = [[pair] for pair in wanted] if 1 < len(wanted) <= _FEW_RESOURCES else []
    for bits in _PRECISIONS:
        for pairs in *alone, wanted:
            requests = Resources({name: round_down(each, bits) for name, each in pairs})
            yield replace(kind, requests=requests)


def _less_constrained(kind: PodKind) -> Iterator[PodKind]:
    yield replace(kind, constraints=ANYWHERE)
    yield replace(kind, constraints=replace(kind.constraints, tolerations=ANY_TAINT))


def _round_up(amount: int) -> int:
    return _power_above(-(-amount // MILLI)) * MILLI if amount else 0


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()
