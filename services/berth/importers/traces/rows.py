"""The header of a table and the cells of its rows, however they were split and quoted."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.importers.text import FileError, FileName, Line, sound_lines

# How far down a file its header or first row may be.
HEAD_LINES = 500
WHITESPACE = " "
DELIMITERS = (",", ";", "\t", "|")


class Layout(NamedTuple):
    """The columns of a kind of table."""

    kind: str
    # Each column's name, and the other headings that it may have, best first.
    columns: Mapping[str, Sequence[str]]
    required: Sequence[str]
    # The columns of numbers and times, which show how the file spells them.
    figures: Sequence[str]
    # Its times are dates, and never seconds from an origin of its own.
    has_dates: bool = False

    def find(self, headings: Sequence[str]) -> dict[str, int]:
        keys = [heading_key(heading) for heading in headings]
        return {
            name: keys.index(key)
            for name, others in self.columns.items()
            for key in map(heading_key, reversed((name, *others)))
            if key in keys
        }


class Header(NamedTuple):
    layout: Layout
    headings: Sequence[str]
    delimiter: str
    # How many lines come before the first row.
    size: int
    # How many cells a row has. It is one more than the headings if each cell ends in a delimiter.
    width: int


class Row(NamedTuple):
    line: int
    cells: list[str]


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_#-]", "", heading).casefold()


def split(text: str, delimiter: str) -> list[str]:
    """The cells of one line."""
    try:
        return next(_split_lines([text], delimiter), [])
    except csv.Error:
        return []


def trimmed(cells: Iterable[str]) -> list[str]:
    """Without the spaces around each cell, and the empty cells at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_header(path: FileName, head: Sequence[Line], layouts: Sequence[Layout]) -> Header | None:
    """The first line that is the header of one of `layouts`. Whatever is above it is a title."""
    nearest: tuple[int, int, str] | None = None
    for size, line in enumerate(head, 1):
        for delimiter in DELIMITERS:
            headings = trimmed(cells := split(line.text, delimiter))
            for layout in layouts if len(headings) > 1 else ():
                found = layout.find(headings)
                missing = [name for name in layout.required if name not in found]
                if not missing:
                    return Header(layout, headings, delimiter, size, len(cells))
                if len(found) > (nearest[0] if nearest else 1):
                    problem = f"this looks like {layout.kind}, but it lacks {', '.join(missing)}"
                    nearest = len(found), line.number, problem
    if nearest:
        raise FileError(path, nearest[1], f"{nearest[2]}: add or rename those columns")
    return None


def read_rows(path: FileName, header: Header, lines: Iterable[Line]) -> Iterator[Row]:
    """The rows in `lines`, less comments and code fences. A quoted cell may span lines."""
    first = 0

    def texts() -> Iterator[str]:
        nonlocal first
        for number, text, _ in sound_lines(path, lines):
            if first or not text.lstrip().startswith(("# ", "```")):
                first = first or number
                yield text + "\n"
        if first:
            raise FileError(path, first, "a quotation mark is never closed: remove it")

    try:
        for cells in _split_lines(texts(), header.delimiter):
            number, first = first, 0
            yield Row(number, cells)
    except csv.Error as error:
        raise FileError(path, first, f"{error}: is a quotation mark open?") from None


def _split_lines(texts: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == WHITESPACE:
        return map(str.split, texts)
    if delimiter == "|":
        return map(_split_at_bars, texts)
    return csv.reader(texts, delimiter=delimiter, skipinitialspace=True)


def _split_at_bars(text: str) -> list[str]:
    """Programs that write bars quote nothing, but a spreadsheet that saves the file again does."""
    if '"' in text:
        try:
            cells = next(csv.reader([text], delimiter="|", skipinitialspace=True, strict=True))
        except csv.Error:
            return text.split("|")
        # It knew no bars, and took the whole line for one cell.
        return cells[0].split("|") if len(cells) == 1 else cells
    return text.split("|")
