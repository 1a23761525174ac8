"""A config for people: as YAML that `berth apply` takes back, and as changes from another."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

import msgspec
import yaml

from berth.model.config import Config, Quota, Section
from berth.model.quantity import Amount, Resources, format_amount
from berth.model.text import plain
from berth.wire.problems import Location, format_location

# Text that no YAML reader takes for anything else, once the dumper has quoted words such as `no`.
_SURELY_TEXT = re.compile(r"(?![Nn]one$)[A-Za-z][\w./-]*|\d+[MGTPE]i", re.ASCII)
_ONE_LINE = 1 << 30


class Change(NamedTuple):
    """`old` is `msgspec.UNSET` for what is added, and `new` for what is removed."""

    at: Location
    old: object
    new: object

    def __str__(self) -> str:
        where = format_location(self.at)
        if self.old is msgspec.UNSET:
            return f"+ {where}: {_inline(self.new)}"
        if self.new is msgspec.UNSET:
            return f"- {where}: {_inline(self.old)}"
        return f"~ {where}: {_inline(self.old)} -> {_inline(self.new)}"

    def as_record(self) -> dict[str, object]:
        sides = {"old": self.old, "new": self.new}
        return {"path": self.at} | {k: v for k, v in sides.items() if v is not msgspec.UNSET}


def compare(old: Config | None, new: Config) -> list[Change]:
    """The differences in meaning: a default is the same whether or not it is written out."""
    return list(_compare((), old or Config(), new))


def _compare(at: Location, old: Any, new: Any) -> Iterator[Change]:
    if old == new:
        return
    if isinstance(old, Section) and isinstance(new, Section):
        for name, key in zip(old.__struct_fields__, _keys(type(old)), strict=True):
            yield from _compare((*at, key), getattr(old, name), getattr(new, name))
    elif isinstance(old, Mapping) and isinstance(new, Mapping):
        old, new = _entries(old), _entries(new)
        for key in old | new:
            yield from _compare(
                (*at, key), old.get(key, msgspec.UNSET), new.get(key, msgspec.UNSET)
            )
    elif isinstance(old, tuple) and isinstance(next(iter(old + new)), Quota):
        before, after = ({quota.flavor: quota for quota in side} for side in (old, new))
        yield from _compare(at, before, after)
        # The order is the order of preference, and a new entry at the end speaks for itself.
        kept = [flavor for flavor in before if flavor in after]
        if list(after)[: len(kept)] != kept:
            yield Change(at, list(before), list(after))
    else:
        yield Change(at, old, new)


@cache
def _keys(kind: type[Section]) -> list[str]:
    return [field.encode_name for field in msgspec.structs.fields(kind)]


def _entries(mapping: Mapping[str, Any]) -> dict[str, object]:
    if isinstance(mapping, Resources):
        return {name: Amount(milli) for name, milli in mapping.pairs}
    return dict(mapping)


def to_yaml(config: Config) -> str:
    return _dump(_for_people(config) or {"queues": {}}, flow=None, width=100)


def _inline(value: object) -> str:
    return _dump([_for_people(value)], flow=True, width=_ONE_LINE).strip()[1:-1]


def _for_people(value: object) -> object:
    return msgspec.to_builtins(value, enc_hook=_amounts, builtin_types=[Decimal])


def _amounts(value: object) -> object:
    if isinstance(value, Resources):
        return _entries(value)
    assert isinstance(value, Amount)
    text = format_amount(value)
    return text if text.endswith("i") else Decimal(text)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    style = None if _SURELY_TEXT.fullmatch(text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_number(dumper: Any, number: float | Decimal) -> Any:
    if number == int(number):
        return dumper.represent_int(int(number))
    return dumper.represent_scalar("tag:yaml.org,2002:float", f"{Decimal(str(number)):f}")


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(float, _represent_number)
_Dumper.add_representer(Decimal, _represent_number)


def _dump(value: object, *, flow: bool | None, width: int) -> str:
    text: str = yaml.dump(
        value,
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=width,
    )
    # What `plain` spells out can only stand between double quotes, where YAML reads it back.
    return "\n".join(map(plain, text.split("\n")))
