"""Plans a workload as a round would, and keeps what the search saw."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from berth.engine.admission.flavors import Graded
from berth.engine.admission.planner import Refusal, plan
from berth.engine.admission.request import Request
from berth.engine.admission.rules import Rule
from berth.engine.admission.search import Plan, Search, Unplaced
from berth.engine.fleet.placement import Placer
from berth.engine.support.budget import OverBudget
from berth.model.status import WaitReason

_NODE_REASONS = WaitReason.NO_NODE_FITS, WaitReason.NO_UNIFORM_DOMAIN


class Evidence(NamedTuple):
    answer: Plan | Refusal
    graded: list[Graded]
    unplaced: list[Unplaced]


def gather(request: Request, rules: Sequence[Rule], units: int | None = None) -> Evidence:
    answer, fleet, shape = plan(request, rules, units), request.pool.fleet, request.shape
    search = answer.search if isinstance(answer, Refusal) else None
    if search is None:  # The rules had no need of one, or its plan kept no record.
        search = Search(request, fleet.search_budget(units), lambda _: True)
        with suppress(OverBudget):
            if shape.hopeless:
                search.flavors.assign(shape.least)
            else:
                search.at(answer.choice.counts if isinstance(answer, Plan) else shape.least)
    if isinstance(answer, Plan):
        return Evidence(answer, search.flavors.graded, [])
    unplaced = search.unplaced
    if not unplaced and answer.blocked.reason in _NODE_REASONS:
        choice = answer.choice or shape.choices[0]
        gang = request.gang_of(choice)
        assert gang is not None
        placer = Placer(fleet, {}, fleet.search_budget(units))
        with suppress(OverBudget):
            placer.fits(gang)
        unplaced = [Unplaced(choice, gang, placer.stuck_at, placer.fitted, {})]
    return Evidence(answer, search.flavors.graded, unplaced)
