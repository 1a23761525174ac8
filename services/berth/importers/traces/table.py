"""The values in a table as people write them: the one reader behind every trace and node list.

A value that cannot be read skips its row, and is counted. A value that can be read in two ways
stops the reading, unless the rest of the file shows which is meant.
"""

import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, islice
from typing import TypeVar

from berth.importers.text import FileError, FileName
from berth.importers.traces import spellings
from berth.importers.traces.rows import Header, Row, heading_key, trimmed
from berth.model.durations import duration_millis
from berth.model.limits import MAX_NAME_LENGTH
from berth.model.text import first_few

T = TypeVar("T")

TOTALS = "with totals"

_MAX_ROWS_AHEAD = 100_000
_ROWS_PREVIEWED = 1000
_MAX_SECONDS = 10**10
_MISSING = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"))
_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)
# The years 2000 to 2069, as the day numbers that spreadsheets keep dates in.
_SPREADSHEET_DAYS = range(36_526, 62_094)
_DAY_OF_THE_EPOCH = 25_569
_SECONDS_A_DAY = 86_400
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


class Table:
    """A cursor over the rows under a header. The getters read the present row."""

    def __init__(
        self, path: FileName, header: Header, rows: Iterable[Row], skipped: Skipped
    ) -> None:
        self.path = path
        self.line = 0
        self.skipped = skipped
        self._header = header
        self._index = header.layout.find(header.headings)
        # Files joined with `cat` repeat the header.
        blank: tuple[list[str], ...] = ([], list(header.headings))
        self._rows = (
            Row(line, cells) for line, raw in rows if (cells := trimmed(raw)) not in blank
        )
        self._ahead: deque[Row] = deque()
        self._cells: list[str] = []
        self._mark: spellings.DecimalMark | None = None
        self._order: spellings.DateOrder | None = None
        self._day_number: tuple[int, str, list[str]] | None = None
        self._may_have_days = self._has_other_times = False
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
                    raise Skip(TOTALS)
                yield parse(self)
            except Skip as cause:
                self.skipped.add(str(cause), self.line)
        if self._day_number and not self._has_other_times:
            self.line, column, self._cells = self._day_number
            self._refuse(column, "may be seconds, or a spreadsheet's date", "YYYY-MM-DD HH:MM:SS")

    def preview(self, parse: Callable[["Table"], T]) -> list[T]:
        """What `parse` makes of the first rows, which `read` will still give."""
        self._ahead.extend(islice(self._rows, max(0, _ROWS_PREVIEWED - len(self._ahead))))
        found = []
        for row in list(self._ahead):
            self.line, self._cells = row
            with suppress(Skip):
                found.append(parse(self))
        return found

    def ignore(self, column: str) -> None:
        """Read on as if its heading were not there."""
        headings = list(self._header.headings)
        headings[self._index[column]] = ""
        self._index = self._header.layout.find(headings)

    def notes(self) -> Iterator[str]:
        """What was assumed in reading it."""
        read = {*self._index.values()}
        headings = enumerate(self._header.headings)
        if ignored := [name[:40] for index, name in headings if name and index not in read]:
            yield f"These columns are ignored: {first_few(ignored, 20)}."
        if self._may_have_days and not self._has_other_times:
            yield (
                "Its times are read as seconds. If they are a spreadsheet's day numbers, "
                "save them as YYYY-MM-DD HH:MM:SS."
            )

    def heading(self, column: str) -> str:
        """As a key, or empty if the table has no such column."""
        return heading_key(self._header.headings[self._index[column]]) if self.has(column) else ""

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
        if spellings.has_two_values(text := self.text(column)) and not text.endswith("000"):
            return int(re.sub("[.,]", "", text))  # Only as thousands is it whole.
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
            number = self.number(column)
            if self._header.layout.has_dates and 0 < number < 1:  # A spreadsheet's part of a day.
                number = round(number * _SECONDS_A_DAY)
            millis: int | None = round(number * 1000)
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
            elif self._header.layout.has_dates:
                number = round((number - _DAY_OF_THE_EPOCH) * _SECONDS_A_DAY)
            else:
                self._may_have_days = True
                if number * 1000 % 1 and self._day_number is None:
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

    def arrival(self, column: str) -> int:
        """A time that each row must have, unless the table has no such column."""
        if (time := self.time(column)) is None and self.has(column):
            raise Skip(f"with no {column.removesuffix(' time').removesuffix('_time')} time")
        return time or 0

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
                yield row.cells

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
