"""What a submitter could ask for instead, and start at once. Each is planned as a round would."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from berth.engine.admission.planner import plan
from berth.engine.admission.request import Request
from berth.engine.admission.rules import Rule
from berth.engine.admission.search import Plan
from berth.engine.workloads.shape import Shape
from berth.engine.workloads.workload import Workload, rank_of
from berth.model.events import PodSet, Submitted
from berth.model.quantity import MILLI, Resources, format_amount
from berth.model.resources import NVIDIA_GPU
from berth.model.timetext import format_duration

_MINUTES = 1, 2, 5, 10, 15, 20, 30, 45, 60, 90
_HOURS = 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 36, 48, 72, 120, 168
_LIMITS = [60_000 * minutes for minutes in (*_MINUTES, *[60 * hours for hours in _HOURS])]
# The flag of `berth submit` for a resource, and the steps in which people ask for it.
_FLAGS = {
    NVIDIA_GPU: ("--gpu", MILLI),
    "cpu": ("--cpu", MILLI),
    "memory": ("--memory", MILLI << 30),
}
# Less than a quarter of what was asked for would be another job.
_LEAST_PART = 4
_UNITS_A_PLAN, _UNITS_IN_ALL = 1500, 8000


class Alternatives:
    def __init__(self, request: Request, rules: Sequence[Rule]) -> None:
        self._request = request
        self._rules = rules
        self._last_unit = request.pool.effort.units + _UNITS_IN_ALL

    def remedies(self) -> list[str]:
        queue = self._request.queue
        if queue.spec.queueing_strategy == "StrictFIFO" and len(queue.pending) > 1:
            return []  # It would go to the back of the line.
        return [f"With `{flags}` it would start now." for flags in self._flags()]

    def _flags(self) -> Iterator[str]:
        request = self._request
        users = request.queue.users
        if request.pool.is_timed(request.queue.scope) or (users and users.ledgers):
            longest = request.workload.runtime_limit
            limits = [each for each in _LIMITS if not longest or each < longest]
            if limit := self._largest(limits, lambda each: self._starts(runtime_limit=each)):
                yield f"--time {format_duration(limit).replace(' ', '')}"
        if len(request.shape.pod_sets) == 1 and isinstance(request.workload.spec, Submitted):
            yield from self._smaller(request.shape.pod_sets[0])

    def _smaller(self, pods: PodSet) -> Iterator[str]:
        wish, least = pods.topology, pods.min_count or pods.count
        if wish is not None and (level := wish.preferred or wish.required):
            looser = replace(wish, required=None, preferred=level, preferred_wait_seconds=0)
            if looser != wish and self._with(pods, topology=looser):
                yield f"--prefer {level}"
        counts = _steps(least, wish.slice_size() if wish else 1)
        if count := self._largest(counts, lambda n: self._with(pods, count=n, min_count=None)):
            yield f"{'--nodes' if pods.one_per_node else '--count'} {count}"
        for name, (flag, step) in _FLAGS.items():

            def starts(amount: int, name: str = name) -> bool:
                return self._with(pods, requests=Resources({**pods.requests, name: amount}))

            if amount := self._largest(_steps(pods.requests.get(name, 0), step), starts):
                yield f"{flag} {format_amount(amount)}"

    def _largest(self, values: Sequence[int], starts: Callable[[int], bool]) -> int | None:
        if not values or not starts(values[0]):
            return None
        return values[bisect_left(values, True, lo=1, key=lambda value: not starts(value)) - 1]

    def _with(self, pods: PodSet, **changes: Any) -> bool:
        spec = replace(
            self._request.workload.submission(), requests=None, pod_sets=(replace(pods, **changes),)
        )
        return self._starts(spec=spec)

    def _starts(self, **changes: Any) -> bool:
        pool, queue, workload = self._request.pool, self._request.queue, self._request.workload
        if pool.effort.units > self._last_unit:
            return False
        # A new submission comes last, but is not held back by the hold of the one that it replaces.
        is_holder = any(hold.workload is workload for hold in pool.holds.of.get(queue, ()))
        rank = workload.rank if is_holder else rank_of(workload.priority, pool.counters.order + 1)
        probe: Workload = replace(workload, rank=rank, waited=0, avoid_nodes=(), **changes)
        shape = Shape(None, probe.spec, queue.catalog) if "spec" in changes else self._request.shape
        answer = plan(Request(pool, queue, probe, shape), self._rules, _UNITS_A_PLAN)
        return isinstance(answer, Plan) and not answer.victims


def _steps(amount: int, step: int) -> range:
    """Whole steps below an amount."""
    steps = -(-amount // step)
    return range(-(-steps // _LEAST_PART) * step, steps * step, step)
