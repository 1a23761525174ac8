"""A listing's filters. Each goes over many entries at once, as a call for each would be slow."""

from collections.abc import Callable, Iterator
from functools import partial
from string import digits

from berth.engine.lifecycle.state import State
from berth.engine.query.entries import Entry, Section
from berth.engine.query.workload_status import state_of
from berth.model.listings import LIVE_STATES, WorkloadQuery
from berth.model.status import INELIGIBLE_REASONS, WaitReason

Filter = Callable[[list[Entry]], list[Entry]]

_HOLDING_STATES = set(LIVE_STATES) - {"waiting"}


def sections(state: State, query: WorkloadQuery) -> set[Section]:
    """Those in which anything can match."""
    states, found = set(query.state or LIVE_STATES), set()
    if states & _HOLDING_STATES and query.reason is None and query.eligible is None:
        found.add(Section.HOLDING)
    if "waiting" not in states or query.node is not None:
        return found
    if state.config is None:
        is_wanted = query.eligible is not False and query.reason in (None, WaitReason.NO_CONFIG)
        return {Section.UNRANKED} if is_wanted else set()
    for section, is_eligible in (Section.UNRANKED, False), (Section.LINE, True):
        fits_reason = query.reason is None or (query.reason in INELIGIBLE_REASONS) != is_eligible
        if query.eligible in (None, is_eligible) and fits_reason:
            found.add(section)
    return found


def quick_filters(query: WorkloadQuery) -> Iterator[Filter]:
    """They look only at the entries, which is several times quicker than at their workloads."""
    if query.array is not None:
        yield lambda all_: [e for e in all_ if e.parts is not None]
    user, name, prefix = query.user, query.name, query.prefix
    for text in (
        query.search,
        user and f"\n{user}\n",
        name and f"\n{name}",
        prefix and f"\n{prefix}",
    ):
        # A letter's lower case can depend on what follows it.
        if text and (text is query.search or text.isascii()):
            yield partial(_containing, text.lower())


def _containing(text: str, all_: list[Entry]) -> list[Entry]:
    if not text[-1].isdigit():
        return [e for e in all_ if text in e.text]
    before = text.rstrip(digits) + "\n"  # It may run from an array's id into a task's index.
    return [e for e in all_ if text in e.text or (e.parts is not None and before in e.text)]


def exact_filters(state: State, query: WorkloadQuery, section: Section) -> Iterator[Filter]:
    """For the rest but the reason. Where an array's tasks can differ, they let all of them pass."""
    if (array := query.array) is not None:
        yield lambda all_: [e for e in all_ if e.workload.id == array]
    if (user := query.user) is not None:
        yield lambda all_: [e for e in all_ if e.workload.spec.user == user]
    if (name := query.name) is not None:
        yield lambda all_: [e for e in all_ if (e.workload.name or e.workload.id) == name]
    if (class_ := query.class_) is not None:
        yield lambda all_: [e for e in all_ if e.workload.spec.class_ == class_]
    if prefix := query.prefix:
        yield lambda all_: [
            e for e in all_ if e.workload.id.startswith(prefix) or e.parts is not None
        ]
    if query.until is not None:
        until = query.until - state.counters.clock_offset
        yield lambda all_: [e for e in all_ if e.workload.submitted < until]
    if query.node is not None:
        node = state.fleet.nodes.get(query.node)
        residents = node.residents if node else {}
        yield lambda all_: [e for e in all_ if e.workload in residents or e.parts is not None]
    states = set(query.state or LIVE_STATES)
    if section is Section.HOLDING and not states >= _HOLDING_STATES:
        yield lambda all_: [
            e for e in all_ if e.parts is not None or state_of(e.workload) in states
        ]
