"""Amounts of resources. Inside Berth each is a whole number of thousandths of its base unit."""

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Self

from berth.model.limits import MAX_AMOUNT, MAX_NAME_LENGTH

MILLI = 1000

_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?=\.?\d)(?P<whole>\d*)(?:\.(?P<fraction>\d*))?"
    r"(?:[eE](?P<exponent>[+-]?\d+)|(?P<binary>[KMGTPE])i|(?P<decimal>[numkMGTPE]))?",
    re.ASCII,
)
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_PREFIXES = "KMGTPE"
_MAX_LENGTH = 100
_NO_DEVICES = "cpu", "memory"
_HAIR = 10**9


def parse_quantity(value: object, is_device: bool = False) -> int:
    """Read a Kubernetes quantity, such as `2`, `"500m"` or `"16Gi"`, rounding up to thousandths.

    A share of one device rounds down, so that n of 1/n fit.
    """
    if type(value) is int and 0 <= value <= MAX_AMOUNT:
        return value * MILLI
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError('an amount must be a number or a string, such as 2, "500m" or "16Gi"')
    if isinstance(value, int) and value > MAX_AMOUNT:
        raise ValueError("the amount is over the limit of 2^63")
    text = str(value).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise ValueError(f'{text[:40]!r} is not an amount: write it like 2, 0.5, "500m" or "16Gi"')

    fraction = match["fraction"] or ""
    digits = int(match["whole"] + fraction)
    if digits and match["sign"] == "-":
        raise ValueError(f"{text} is negative: an amount must be 0 or more")
    if match["binary"]:
        digits *= 1024 ** (_BINARY_PREFIXES.index(match["binary"]) + 1)
    power = int(match["exponent"] or _POWERS_OF_TEN.get(match["decimal"], 0)) - len(fraction) + 3
    # Past these bounds the result is the same, and `1e999999` must not be worked out in full.
    power = max(-2 * _MAX_LENGTH, min(power, _MAX_LENGTH))
    milli: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    if is_device and power < 0 and (rest := digits % (scale := 10**-power)) and milli > 1:
        # Floating point can be off by a hair either way, as in 0.1 + 0.2 and 0.7 - 0.4.
        is_just_over, is_just_under = rest * _HAIR < scale, (scale - rest) * _HAIR < scale
        milli -= is_just_over or (milli <= MILLI and not is_just_under)
    if milli > MAX_AMOUNT * MILLI:
        raise ValueError(f"the amount {text} is over the limit of 2^63")
    return milli


def to_number(milli: int) -> int | Decimal:
    """The exact amount in its base unit, as outputs give it."""
    whole, rest = divmod(milli, MILLI)
    return Decimal(f"{whole}.{rest:03}".rstrip("0")) if rest else whole


def format_amount(milli: int) -> str:
    """An exact amount for people: `0.5`, `64`, `16Gi`."""
    whole, rest = divmod(milli, MILLI)
    if whole and not rest:
        # `Ki` is left out, since 1,024 cores should read as 1024.
        for power in range(len(_BINARY_PREFIXES), 1, -1):
            if whole % 1024**power == 0:
                return f"{whole // 1024**power}{_BINARY_PREFIXES[power - 1]}i"
    return str(to_number(milli))


class Amount(int):
    """Thousandths that travel as a quantity: `Amount(1500)` is `1.5` in a message."""

    __slots__ = ()


class Resources(Mapping[str, int]):
    """Thousandths by resource name: immutable, hashable and sorted by name."""

    __slots__ = ("_hash", "amounts", "json", "pairs", "size")

    def __init__(self, milli: Mapping[str, int] | Iterable[tuple[str, int]] = ()) -> None:
        self.pairs = tuple(sorted(dict(milli).items()))
        # For hot loops, where the methods of a Mapping are too slow. Never change it.
        self.amounts = dict(self.pairs)
        self._hash = hash(self.pairs)
        # Many workloads share one, so what it takes to write and to keep is worked out once.
        self.json: object = None
        self.size: int | None = None

    @classmethod
    def parse(cls, quantities: Mapping[str, object]) -> Self:
        milli = {}
        for name, quantity in quantities.items():
            if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
                raise ValueError(f"a resource's name must have 1 to {MAX_NAME_LENGTH} characters")
            try:
                milli[name] = parse_quantity(quantity, is_device=name not in _NO_DEVICES)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return cls(milli)

    def __getitem__(self, name: str) -> int:
        return self.amounts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.amounts)

    def __len__(self) -> int:
        return len(self.pairs)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self.pairs == other.pairs if isinstance(other, Resources) else self.amounts == other

    def __repr__(self) -> str:
        return f"Resources({self.amounts})"

    def __str__(self) -> str:
        return ", ".join(f"{name} {format_amount(milli)}" for name, milli in self.pairs)


NO_RESOURCES = Resources()

ByFlavor = dict[str, Resources]
