"""What commands print: tables, JSON Lines, notes and progress. Users' text stays text."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from berth.model.text import plain

# The exit status after Ctrl-C, as shells give it.
INTERRUPTED = 130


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


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, one line for each row and nothing cut, so that `grep` and `awk` work.

    A heading that starts with `>` aligns its column to the right. None is shown as `-`.
    """
    lines = [[plain(heading.removeprefix(">").upper()) for heading in header]]
    lines += [["-" if cell is None else plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.rjust(width) if heading.startswith(">") else cell.ljust(width)
            for cell, width, heading in zip(line, widths, header, strict=True)
        )
        print("  ".join(cells).rstrip())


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
