"""The formats of `squeue` and `sinfo`: `%.18i %j` for -o, and `JobID:10,Name` for -O."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from berth.model.text import natural_order, plain
from berth.slurm.arguments import entries
from berth.slurm.terminal import SlurmError

T = TypeVar("T")

_SHORT = re.compile(r"%(\.?)(#|[0-9]{0,4})(.?)([^%]*)", re.DOTALL)
_LONG = re.compile(r"([^:]*)(?::(\.?)([0-9]{0,4})(.*))?", re.DOTALL)
_LONG_WIDTH = 20
_LEAST_FITTED = 9


class Field(NamedTuple, Generic[T]):
    # For -o, or empty. Then the names for -O, with spaces between.
    letter: str
    names: str
    header: str
    value: Callable[[T], object]
    # What to sort by, if that is not its text.
    key: Callable[[T], float] | None = None

    def sort_key(self, row: T) -> tuple[float, str]:
        return (self.key(row), "") if self.key else (0, natural_order(str(self.value(row))))


def fixed(letter: str, names: str, header: str, value: str) -> Field[Any]:
    """For what Berth does not have."""
    return Field(letter, names, header, lambda _: value)


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    # 0 is as wide as each value, and None as the widest.
    width: int | None
    is_right: bool
    suffix: str


class Format(Generic[T]):
    def __init__(self, fields: Sequence[Field[T]], what: str, text: str, *, is_long: bool) -> None:
        self._fields, self._what = fields, what
        self._prefix = "" if is_long else text.partition("%")[0]
        self.columns: list[Column[T]] = []
        if text.lower() == "%all":
            self.columns = [Column(each, 0, False, "|") for each in fields if each.letter]
            self.columns[-1] = self.columns[-1]._replace(suffix="")
        elif is_long:
            for match in filter(None, map(_LONG.fullmatch, filter(None, text.split(",")))):
                width = _LONG_WIDTH if match[3] is None else int(match[3] or 0)
                field = self._named(match[1].strip().lower())
                self.columns.append(Column(field, width, bool(match[2]), match[4] or ""))
        else:
            for dot, size, letter, suffix in _SHORT.findall(text):
                fitted = None if size == "#" else int(size or 0)
                self.columns.append(Column(self._named(letter, True), fitted, bool(dot), suffix))

    def show(self, rows: Iterable[T], *, has_header: bool) -> None:
        table = [[plain(str(column.field.value(row))) for column in self.columns] for row in rows]
        headers = [column.field.header for column in self.columns]
        widths = [
            max(_LEAST_FITTED, *(len(line[at]) for line in [headers, *table]))
            if column.width is None
            else column.width
            for at, column in enumerate(self.columns)
        ]
        lines = [
            self._prefix + "".join(map(_cell, self.columns, widths, line))
            for line in ([headers, *table] if has_header else table)
        ]
        if lines:
            print("\n".join(lines))

    def sort(self, rows: list[T], order: str) -> None:
        """By keys such as `P,t,-p`."""
        for entry in reversed(entries([order])):
            name = entry.lstrip("+-#")
            field = self._named(name if len(name) == 1 else name.lower(), len(name) == 1)
            rows.sort(key=field.sort_key, reverse=entry.startswith("-"))

    def _named(self, name: str, is_letter: bool = False) -> Field[T]:
        for field in self._fields:
            if name and (name == field.letter if is_letter else name in field.names.split()):
                return field
        raise SlurmError(f"Invalid {self._what} format specification: {name[:40]}")


def _cell(column: Column[T], width: int, text: str) -> str:
    if width:
        text = text[:width].rjust(width) if column.is_right else text[:width].ljust(width)
    return text + column.suffix
