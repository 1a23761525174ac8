"""What a case measures, and how its runs become one row for each figure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from msgspec import Struct


class Target(Struct, frozen=True):
    relation: str
    bound: float

    def is_met_by(self, value: float) -> bool:
        return value >= self.bound if self.relation == ">=" else value <= self.bound


def at_least(bound: float) -> Target:
    return Target(">=", bound)


def at_most(bound: float) -> Target:
    return Target("<=", bound)


class Figure(NamedTuple):
    """One run's value. A case yields the same name once for each run."""

    name: str
    value: float
    unit: str
    target: Target | None = None


class Row(Struct):
    name: str
    unit: str
    median: float
    min: float
    max: float
    values: list[float]
    target: Target | None
    # By the median.
    met: bool | None


def rows_of(figures: Iterable[Figure]) -> list[Row]:
    by_name: dict[str, list[Figure]] = defaultdict(list)
    for figure in figures:
        by_name[figure.name].append(figure)
    rows = []
    for name, runs in by_name.items():
        values, (_, _, unit, target) = [run.value for run in runs], runs[0]
        middle = median(values)
        met = target.is_met_by(middle) if target else None
        rows.append(Row(name, unit, middle, min(values), max(values), values, target, met))
    return rows


def percentile(values: Sequence[float], percent: int) -> float:
    return sorted(values)[min(len(values) - 1, len(values) * percent // 100)]
