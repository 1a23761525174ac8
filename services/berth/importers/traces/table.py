"""Tables as people save them: the one reader behind every trace and node list.

A value that cannot be read skips its row, and is counted. A value that can be read in two ways
stops the reading, unless the rest of the file shows which is meant.
"""

import csv
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from typing import NamedTuple, TypeVar

from berth.importers.text import FileError, FileName, Line
from berth.importers.traces import spellings
from berth.model.durations import duration_millis
from berth.model.limits import MAX_NAME_LENGTH

T = TypeVar("T")

# How far down a file its header or first row may be.
HEAD_LINES = 500
WHITESPACE = " "
DELIMITERS = (",", ";", "\t", "|")

_MAX_ROWS_AHEAD = 100_000
_MAX_SECONDS = 10**10
_MISSING = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"))
_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)
# The years 2000 to 2069, as the day numbers that spreadsheets keep dates in.
_SPREADSHEET_DAYS = range(36_526, 62_094)
_MINUTES_OR_HOURS = re.compile(r"\d+:\d\d")


class Skip(Exception):
    """This row is left out. Rows are counted by the message, so it must not hold their values."""


@dataclass
class Skipped:
    """Rows that were left out: by cause, how many and the line of the first."""

    causes: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, cause: str, line: int) -> None:
        count, first = self.causes.get(cause, (0, line))
        self.causes[cause] = count + 1, first

    def __len__(self) -> int:
        return sum(count for count, _ in self.causes.values())

    def __str__(self) -> str:
        ranked = sorted(self.causes.items(), key=lambda item: -item[1][0])
        return "; ".join(
            f"{count:,} {cause} ({'line' if count == 1 else 'first on line'} {line})"
            for cause, (count, line) in ranked
        )


class Layout(NamedTuple):
    """The columns of a kind of table."""

    kind: str
    # Each column's name, and the other headings that it may have, best first.
    columns: Mapping[str, Sequence[str]]
    required: Sequence[str]
    # The columns of numbers and times, which show how the file spells them.
    figures: Sequence[str]
    # A column of free text that the writer does not quote, so it may hold the delimiter.
    unquoted: str | None = None

    def find(self, headings: Sequence[str]) -> dict[str, int]:
        keys = [heading_key(heading) for heading in headings]
        return {
            name: keys.index(key)
            for name, others in self.columns.items()
            for key in map(heading_key, reversed((name, *others)))
            if key in keys
        }


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_#-]", "", heading).casefold()


def split(text: str, delimiter: str) -> list[str]:
    """The cells of one line, less the empty ones at its end."""
    try:
        cells = next(_split_lines([text], delimiter), [])
    except csv.Error:
        return []
    return _trimmed(cells)


def _split_lines(texts: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter in (WHITESPACE, "|"):
        return (text.split(delimiter.strip() or None) for text in texts)
    return csv.reader(texts, delimiter=delimiter, skipinitialspace=True)


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class Header(NamedTuple):
    layout: Layout
    headings: Sequence[str]
    delimiter: str
    # How many lines come before the first row.
    size: int


def find_header(path: FileName, head: Sequence[Line], layouts: Sequence[Layout]) -> Header | None:
    """The first line that is the header of one of `layouts`. Whatever is above it is a title."""
    nearest: tuple[int, int, str] | None = None
    for size, line in enumerate(head, 1):
        for delimiter in DELIMITERS:
            headings = split(line.text, delimiter)
            for layout in layouts if len(headings) > 1 else ():
                found = layout.find(headings)
                missing = [name for name in layout.required if name not in found]
                if not missing:
                    return Header(layout, headings, delimiter, size)
                if len(found) > (nearest[0] if nearest else 1):
                    problem = f"this looks like {layout.kind}, but it lacks {', '.join(missing)}"
                    nearest = len(found), line.number, problem
    if nearest:
        raise FileError(path, nearest[1], f"{nearest[2]}: add or rename those columns")
    return None


class Table:
    """A cursor over the rows under a header. The getters read the present row."""

    def __init__(self, path: FileName, header: Header, lines: Iterable[Line]) -> None:
        self.path = path
        self.line = 0
        self.skipped = Skipped()
        self._header = header
        self._index = header.layout.find(header.headings)
        self._rows = self._split(lines)
        self._ahead: deque[tuple[int, list[str]]] = deque()
        self._cells: list[str] = []
        self._mark: spellings.DecimalMark | None = None
        self._order: spellings.DateOrder | None = None
        self._day_number: tuple[int, str, list[str]] | None = None
        self._has_other_times = False
        keys = [heading_key(heading) for heading in header.headings]
        for index in self._index.values():
            if keys.count(keys[index]) > 1:
                problem = f"two columns are called {header.headings[index]}: remove or rename one"
                raise FileError(path, header.size or None, problem)

    def read(self, parse: Callable[["Table"], T]) -> Iterator[T]:
        """Stream what `parse` makes of each row. It raises `Skip` to leave one out."""
        while row := self._ahead.popleft() if self._ahead else next(self._rows, None):
            self.line, self._cells = row
            try:
                if len(self._cells) > len(self._header.headings):
                    raise Skip(f"with more cells than columns, split by {self._header.delimiter!r}")
                if _TOTALS.fullmatch(self._cells[0]):
                    raise Skip("with totals")
                yield parse(self)
            except Skip as cause:
                self.skipped.add(str(cause), self.line)
        if self._day_number and not self._has_other_times:
            self.line, column, self._cells = self._day_number
            self._refuse(column, "may be seconds, or a spreadsheet's date", "YYYY-MM-DD HH:MM:SS")

    def _split(self, lines: Iterable[Line]) -> Iterator[tuple[int, list[str]]]:
        headings = list(self._header.headings)
        unquoted = self._index.get(self._header.layout.unquoted or "")
        first = 0

        def texts() -> Iterator[str]:
            nonlocal first
            for number, text, fault in lines:
                if fault:
                    raise FileError(self.path, number, fault)
                if first or not text.lstrip().startswith("# "):
                    first = first or number
                    yield text + "\n"
            if first:
                raise FileError(self.path, first, "a quotation mark is never closed: remove it")

        try:
            for cells in map(_trimmed, _split_lines(texts(), self._header.delimiter)):
                if unquoted is not None and (extra := len(cells) - len(headings)) > 0:
                    del cells[unquoted + 1 : unquoted + 1 + extra]
                number, first = first, 0
                if cells and cells != headings:  # Files joined with `cat` repeat the header.
                    yield number, cells
        except csv.Error as error:
            raise FileError(self.path, first, f"{error}: is a quotation mark open?") from None

    def has(self, column: str) -> bool:
        return column in self._index

    def text(self, column: str) -> str:
        index = self._index.get(column)
        return "" if index is None or index >= len(self._cells) else self._cells[index]

    def is_blank(self, column: str) -> bool:
        return self.text(column).lower() in _MISSING

    def name(self, column: str, default: str = "") -> str:
        name = unicodedata.normalize("NFC", self.text(column)) or default
        if not name:
            raise Skip(f"with no {column}")
        if len(name) > MAX_NAME_LENGTH:
            raise Skip(f"whose {column} is over the limit of {MAX_NAME_LENGTH} characters")
        return name

    def number(self, column: str, default: int | None = None) -> int | Decimal:
        text = self.text(column)
        if text.isascii() and text.isdigit() and len(text) < 20:
            return int(text)
        if self.is_blank(column):
            if default is None:
                raise Skip(f"with no {column}")
            return default
        try:
            return spellings.parse_number(text, self._mark_of(column, text))
        except ValueError:
            raise Skip(f"whose {column} is not a number") from None

    def whole(self, column: str, default: int | None = None) -> int:
        number = self.number(column, default)
        if number != int(number) or abs(int(number)) >= 1 << 63:
            raise Skip(f"whose {column} is not a whole number below 2^63")
        return int(number)

    def duration(self, column: str) -> int | None:
        """Milliseconds, or None for a blank. A plain number is seconds."""
        text = self.text(column)
        if self.is_blank(column):
            return None
        if _MINUTES_OR_HOURS.fullmatch(text):
            self._refuse(column, "may be hours and minutes, or minutes and seconds", "HH:MM:SS")
        if text.isdigit() or spellings.is_number(text):
            millis: int | None = round(self.number(column) * 1000)
        else:
            millis = duration_millis(text)
        if millis is None:
            raise Skip(f"whose {column} is not a duration")
        if millis > _MAX_SECONDS * 1000:
            raise Skip(f"whose {column} is over the limit of 10^10 seconds")
        return millis

    def time(self, column: str) -> int | None:
        """Epoch milliseconds, or None for a blank. A plain number is seconds."""
        text = self.text(column)
        if self.is_blank(column):
            return None
        if text.isdigit() or spellings.is_number(text):
            number = self.number(column)
            if int(number) not in _SPREADSHEET_DAYS:
                self._has_other_times = True
            elif number * 1000 % 1 and self._day_number is None:
                self._day_number = self.line, column, self._cells
            # As seconds, a present-day time in milliseconds would be thousands of years away.
            millis = round(number * (1 if number >= 100 * _MAX_SECONDS else 1000))
        else:
            try:
                millis = spellings.parse_date(text, self._order_of(column, text))
            except ValueError:
                raise Skip(f"whose {column} is not a time like 2024-03-01T09:30:00Z") from None
        if not 0 <= millis <= _MAX_SECONDS * 1000:
            raise Skip(f"whose {column} is negative or out of range")
        return millis

    def _mark_of(self, column: str, text: str) -> spellings.DecimalMark:
        if not spellings.has_two_values(text):
            shown = spellings.decimal_mark(text)
            self._mark = self._mark or shown
            return shown or "."
        self._mark = self._mark or self._look_ahead(spellings.decimal_mark)
        if self._mark is None:
            # Spreadsheets split by semicolons just where the comma is the decimal mark.
            self._mark = "," if self._header.delimiter == ";" else "."
            if self._mark not in text:
                self._refuse(column, "may have a decimal mark or a thousands mark", "1234 or 1.5")
        return self._mark

    def _order_of(self, column: str, text: str) -> spellings.DateOrder | None:
        if shown := spellings.date_order(text):
            if self._order not in (None, shown):
                self._refuse(column, f"has the {shown} first, unlike others", "YYYY-MM-DD")
            self._order = shown
        elif self._order is None and spellings.has_two_dates(text):
            self._order = self._look_ahead(spellings.date_order)
            if self._order is None:
                self._refuse(column, "may have the day or the month first", "YYYY-MM-DD")
        return self._order

    def _look_ahead(self, evidence: Callable[[str], T | None]) -> T | None:
        def later() -> Iterator[list[str]]:
            while len(self._ahead) < _MAX_ROWS_AHEAD and (row := next(self._rows, None)):
                self._ahead.append(row)
                yield row[1]

        indexes = [self._index[name] for name in self._header.layout.figures if self.has(name)]
        for cells in chain([self._cells], [cells for _, cells in self._ahead], later()):
            for index in indexes:
                if index < len(cells) and (found := evidence(cells[index])):
                    return found
        return None

    def _refuse(self, column: str, problem: str, form: str) -> None:
        value = self.text(column)[:40]
        raise FileError(
            self.path,
            self.line,
            f"{column} {value!r} is ambiguous: it {problem}. Write it as {form}.",
        )
