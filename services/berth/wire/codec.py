"""Typed JSON for every message and stored record, with amounts kept exact."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeVar, get_args

import msgspec

from berth.model.decisions import AnyDecision, Decision, UnknownDecision
from berth.model.limits import FORMAT_VERSION, MAX_AMOUNT
from berth.model.quantity import MILLI, Amount, Resources, parse_quantity, to_number
from berth.wire.salvage import Salvage

T = TypeVar("T")

# All that decoding can raise for bad bytes: also for bad UTF-8, deep nesting or a vast exponent.
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError, ArithmeticError)

# Workloads repeat a few requests, so equal ones share one object. Large ones are not kept.
_CACHED_RESOURCES = 4096
_MAX_CACHED_NAMES = 16
_PLAIN_TYPES = frozenset({int, str, Decimal})


@lru_cache(maxsize=_CACHED_RESOURCES)
def _shared_resources(quantities: tuple[tuple[str, object], ...]) -> Resources:
    return Resources.parse(dict(quantities))


def read_amounts(kind: type, value: object) -> Amount | Resources:
    """msgspec's hook for amounts from outside, which must keep to the limits."""
    if kind is Amount:
        return Amount(parse_quantity(value))
    if not isinstance(value, dict):
        raise ValueError('expected an object of amounts, such as {"cpu": 2}')
    # `True` equals 1 as a key of the cache, and a list is no key at all.
    if len(value) <= _MAX_CACHED_NAMES and _PLAIN_TYPES.issuperset(map(type, value.values())):
        return _shared_resources(tuple(value.items()))
    return Resources.parse(value)


def _read_own_amounts(kind: type, value: Any) -> Amount | Resources:
    """The hook for Berth's own outputs, whose sums may pass the limit on one amount."""
    try:
        return read_amounts(kind, value)
    except ValueError:
        if kind is Amount:
            return Amount(_read_sum(value))
        if not isinstance(value, dict):
            raise
        return Resources({name: _read_sum(amount) for name, amount in value.items()})


def _read_sum(value: object) -> int:
    if isinstance(value, int | Decimal) and MAX_AMOUNT < value < MAX_AMOUNT**2:
        numerator, denominator = value.as_integer_ratio()
        return numerator * MILLI // denominator
    return parse_quantity(value)


def _write_amounts(value: object) -> object:
    if type(value) is Resources:
        if value.json is None:
            numbers = {name: to_number(milli) for name, milli in value.pairs}
            if len(numbers) > _MAX_CACHED_NAMES:
                return numbers
            value.json = msgspec.Raw(encode(numbers))
        return value.json
    if isinstance(value, Amount):
        return to_number(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


encode: Callable[[object], bytes] = msgspec.json.Encoder(
    enc_hook=_write_amounts, decimal_format="number"
).encode


def decoder(kind: type[T] | Any, *, own: bool = True) -> Callable[[bytes], T]:
    """A function from JSON to `kind`, which raises one of `UNREADABLE`.

    Pass `own=False` for what Berth did not write itself.
    """
    hook = _read_own_amounts if own else read_amounts
    return msgspec.json.Decoder(kind, dec_hook=hook, float_hook=Decimal).decode


_salvage = Salvage(decoder)


def tolerant_decoder(kind: type[T] | Any) -> Callable[[bytes], T]:
    """As `decoder`, for what a newer Berth may have written. It may leave out parts of a config."""
    whole: Callable[[bytes], T] = decoder(kind)

    def decode(data: bytes) -> T:
        try:
            return whole(data)
        except msgspec.ValidationError:
            salvaged: T = _salvage.read(kind, data)
            return salvaged

    return decode


_KNOWN_TYPES = {kind.__struct_config__.tag for kind in get_args(Decision)}
_decode_known: Callable[[bytes], Decision] = decoder(Decision)
_decode_unknown: Callable[[bytes], UnknownDecision] = decoder(UnknownDecision)
# Amounts, a payload and a newer Berth's fields stay as they were written.
raw_fields: Callable[[bytes], dict[str, msgspec.Raw]] = decoder(dict[str, msgspec.Raw])


def _read_unknown(data: bytes) -> UnknownDecision:
    """A new type may mean something else by `id` or `queue`. They count only as text."""
    try:
        return _decode_unknown(data)
    except msgspec.ValidationError:
        fields = raw_fields(data)
    for name in fields.keys() & {"id", "queue"}:
        if bytes(fields[name])[:1] != b'"':
            del fields[name]
    return _decode_unknown(encode(fields))


def decode_decision(data: bytes) -> AnyDecision:
    """A decision of this release or a later one. Anything else raises one of `UNREADABLE`."""
    try:
        return _decode_known(data)
    except msgspec.ValidationError:
        unknown = _read_unknown(data)
    if unknown.type not in _KNOWN_TYPES:
        return unknown
    try:
        salvaged: Decision = _salvage.read(Decision, data)
    except msgspec.ValidationError:
        if unknown.v > FORMAT_VERSION:
            return unknown
        raise
    return salvaged
