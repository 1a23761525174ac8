"""What commands print: tables, JSON Lines, notes and progress. Users' text stays text."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from berth.model.text import plain

# The exit status after Ctrl-C, as shells give it.
INTERRUPTED = 130

_TABLE_BYTES_IN_MEMORY = 2 << 20


def say(line: str = "") -> None:
    """Print a line of the command's result."""
    print(plain(line))


def note(line: str) -> None:
    """Print a warning or remark where it cannot mix with the result."""
    print(plain(line), file=sys.stderr)


def print_json(records: Iterable[object]) -> None:
    from berth.wire.codec import encode

    for record in records:
        sys.stdout.buffer.write(encode(record) + b"\n")
    sys.stdout.flush()


class Table:
    """Aligned columns, one line for each row and nothing cut, so that `grep` and `awk` work.

    A heading that starts with `>` aligns its column to the right. None is shown as `-`.
    The rows of a long table wait in a file until their widths are known.
    """

    def __init__(self, header: Sequence[str]) -> None:
        from tempfile import SpooledTemporaryFile

        self.rows = 0
        self._header = header
        self._widths = [0] * len(header)
        self._lines = SpooledTemporaryFile(_TABLE_BYTES_IN_MEMORY)  # noqa: SIM115
        self._keep([[plain(heading.removeprefix(">").upper()) for heading in header]])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.close()

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        lines = [["-" if cell is None else plain(str(cell)) for cell in row] for row in rows]
        self.rows += len(lines)
        if lines:
            self._keep(lines)

    def print(self) -> None:
        layout = "  ".join(
            f"{{:{'>' if heading.startswith('>') else '<'}{width}}}"
            for heading, width in zip(self._header, self._widths, strict=True)
        )
        self._lines.seek(0)
        for line in self._lines:
            print(layout.format(*line[:-1].decode().split("\t")).rstrip())

    def _keep(self, lines: list[list[str]]) -> None:
        """No cell that is `plain` has a tab or a line break."""
        columns = zip(self._widths, zip(*lines, strict=True), strict=True)
        self._widths = [max(width, *map(len, column)) for width, column in columns]
        self._lines.write("".join(["\t".join(line) + "\n" for line in lines]).encode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with Table(header) as table:
        table.add(rows)
        table.print()


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A progress bar, on a terminal only. Call the result with how much is done so far."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(plain(label)), total=total)
        yield lambda done: bar.update(task, completed=done)
