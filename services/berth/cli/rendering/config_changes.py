"""What changes from one config to another."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import msgspec

from berth.cli.rendering.config_text import entries_of, inline
from berth.model.config import Config, Quota, Section
from berth.wire.problems import Location, format_location


class Change(NamedTuple):
    """`old` is `msgspec.UNSET` for what is added, and `new` for what is removed."""

    at: Location
    old: object
    new: object

    def __str__(self) -> str:
        where = format_location(self.at)
        if self.old is msgspec.UNSET:
            return f"+ {where}: {inline(self.new)}"
        if self.new is msgspec.UNSET:
            return f"- {where}: {inline(self.old)}"
        return f"~ {where}: {inline(self.old)} -> {inline(self.new)}"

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
        old, new = entries_of(old), entries_of(new)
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
