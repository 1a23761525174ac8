"""Taints, tolerations and node affinity, with Kubernetes' meanings."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from berth.model.limits import Name, ShortText

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]

_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)


class Taint(Struct, frozen=True, omit_defaults=True, kw_only=True):
    key: Name
    value: ShortText = ""
    effect: Effect

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Struct, frozen=True, omit_defaults=True):
    key: ShortText = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: ShortText = ""
    effect: Effect | Literal[""] = ""

    def matches(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Requirement(Struct, frozen=True, omit_defaults=True):
    """One expression of a node affinity term."""

    key: Name
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[ShortText, ...] = ()

    def __post_init__(self) -> None:
        if self.operator in ("Gt", "Lt") and not (
            len(self.values) == 1 and _INTEGER.fullmatch(self.values[0])
        ):
            raise ValueError(f'{self.operator} needs one whole number in `values`, such as ["4"]')

    def holds_for(self, label: str | None) -> bool:
        """Test the value of the label `key`, which is None where it is missing."""
        match self.operator:
            case "In":
                return label in self.values
            case "NotIn":
                return label not in self.values
            case "Exists":
                return label is not None
            case "DoesNotExist":
                return label is None
        if label is None or not _INTEGER.fullmatch(label):
            return False
        bound = int(self.values[0])
        return int(label) > bound if self.operator == "Gt" else int(label) < bound


Affinity = tuple[tuple[Requirement, ...], ...]


def first_untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(t.matches(taint) for t in tolerations):
            return taint
    return None
