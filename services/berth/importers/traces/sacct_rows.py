"""Rows of sacct whose free text holds the delimiter or a line break, since sacct quotes nothing.

Such a row has cells to spare, and any column of free text may own them. Of the readings that leave
each other column with a value of its form, the likeliest is taken.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from berth.importers.traces.rows import Header, Row, heading_key, trimmed
from berth.importers.traces.table import Skipped

# How unlikely each column of free text is to hold a bar. In the first three a bar has a meaning.
_FREE_TEXT = {
    **dict.fromkeys(("constraints", "licenses", "submitline"), 0),
    **dict.fromkeys(("jobname", "comment", "admincomment", "systemcomment", "extra"), 1),
    **dict.fromkeys(("workdir", "stdin", "stdout", "stderr", "container", "wckey"), 2),
}
# And how unlikely these are: no value, a delimiter at the end of a row but not of the header, a
# name that no plain row has, and no name at all.
_NO_VALUE, _STRAY_END, _NEW_NAME, _NO_NAME = 3, 2, 3, 5

_NAMES = ("account", "partition", "user", "group", "qos", "cluster")
_FEATURE = r"[^\s|'\"]+"
_FORMS = {
    column: re.compile(form, re.DOTALL)
    for form, columns in {
        r"[\w.,@$+-]+": _NAMES,
        r"\d[\w.+\[\]%,-]*": ("jobid", "jobidraw"),
        r"(?=.*\d)[\w ,.:/+-]{5,}|Unknown|None": ("submit", "eligible", "start", "end"),
        r"\d[\d:.,-]*|UNLIMITED|Partition_Limit|INVALID": ("elapsed", "timelimit", "timelimitraw"),
        r"\d[\d.,]*[KMGTP]?[nc]?\??": (
            *("ncpus", "alloccpus", "reqcpus", "nnodes", "allocnodes"),
            *("uid", "elapsedraw", "reqmem"),
        ),
        r"[\w/:.-]+=\S+": ("reqtres", "alloctres"),
        r"[A-Z_]+( by \d+)?\+?": ("state",),
        r"\d+:\d+": ("exitcode", "derivedexitcode"),
        rf"{_FEATURE}(\|{_FEATURE})*": ("constraints", "licenses"),
        r"/.*": ("workdir",),
        r"[^\s|]*(sbatch|srun|salloc|/)\S*( .*)?": ("submitline",),
    }.items()
    for column in columns
}
# The names in so many rows are known before any of them is read.
_BATCH = 10_000
_MAX_SPARE_CELLS = 200
_MAX_LINES = 1000

# The cells of each reading, and how unlikely it is.
_Readings = dict[tuple[str, ...], int]


class FreeText:
    def __init__(self, header: Header, skipped: Skipped) -> None:
        self._header, self._skipped = header, skipped
        self._keys = [heading_key(heading) for heading in header.headings]
        self._free = [index for index, key in enumerate(self._keys) if key in _FREE_TEXT]
        self._read = {*header.layout.find(header.headings).values()}
        self._names: dict[int, set[str]] = defaultdict(set)
        # The lines that had another reading, though a less likely one.
        self.in_doubt: list[int] = []

    def mend(self, rows: Iterator[Row]) -> Iterator[Row]:
        """The rows, with one cell for each column."""
        if not self._free:
            yield from rows
            return
        is_quoted = self._header.delimiter != "|"
        rows = (
            (Row(line, trimmed(cells)) for line, cells in rows) if is_quoted else self._join(rows)
        )
        width = len(self._keys) if is_quoted else self._header.width
        while batch := list(islice(rows, _BATCH)):
            for index in (index for index, key in enumerate(self._keys) if key in _NAMES):
                plain = (cells for _, cells in batch if index < len(cells) <= width)
                self._names[index].update(cells[index].strip() for cells in plain)
            for row in batch:
                if len(row.cells) <= width or trimmed(row.cells) in ([], self._header.headings):
                    yield row
                elif cells := self._likeliest(row):
                    yield Row(row.line, cells)

    def _join(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A line that stops short in free text goes on in the next, unless that is a whole row."""
        width, broken = self._header.width, None
        for row in rows:
            if broken and len(row.cells) < width and row.line - broken.line < _MAX_LINES:
                *cells, text = broken.cells
                row = Row(broken.line, [*cells, text + row.cells[0], *row.cells[1:]])
            elif broken:
                yield broken
            broken = row if self._free[0] < len(row.cells) < width else None
            if not broken:
                yield row
        if broken:
            yield broken

    def _likeliest(self, row: Row) -> list[str] | None:
        fits = len(row.cells) - len(self._keys) <= _MAX_SPARE_CELLS
        readings = self._readings(row.cells) if fits else {}
        if len({*readings.values()}) < max(1, len(readings)):
            self._skipped.add("whose free text has bars that hide where its columns are", row.line)
            return None
        if len(readings) > 1:
            self.in_doubt.append(row.line)
        return list(min(readings, key=readings.__getitem__))

    def _readings(self, cells: list[str]) -> _Readings:
        """The two likeliest that differ in the columns that are read. The others are left blank."""
        keys, delimiter = self._keys, self._header.delimiter

        @cache
        def after(column: int, start: int) -> _Readings:
            if column == len(keys):
                is_stray = len(cells) - start > self._header.width - len(keys)
                return {} if trimmed(cells[start:]) else {(): _STRAY_END * is_stray}
            last = len(cells) - (len(keys) - column)
            found: _Readings = {}
            for end in range(start, (last if keys[column] in _FREE_TEXT else start) + 1):
                text = delimiter.join(cells[start : end + 1]).strip()
                if (cost := self._cost(column, text, end > start)) is not None:
                    for rest, more in after(column + 1, end + 1).items():
                        reading = (text if column in self._read else "", *rest)
                        found[reading] = min(found.get(reading, cost + more), cost + more)
            return dict(sorted(found.items(), key=lambda item: item[1])[:2])

        return after(0, 0)

    def _cost(self, column: int, text: str, has_delimiter: bool) -> int | None:
        key = self._keys[column]
        if text and key in _FORMS and not _FORMS[key].fullmatch(text):
            return None
        if key in _NAMES and text not in self._names[column]:
            return _NEW_NAME if text else _NO_NAME
        if column in self._read and not text:
            return _NO_VALUE
        return _FREE_TEXT[key] if has_delimiter else 0
