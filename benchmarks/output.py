"""Results as tables or as JSON Lines, after the machine that they are from."""

import platform
from contextlib import suppress
from pathlib import Path

import click
import msgspec
import psutil

from benchmarks.figures import Row


class Machine(msgspec.Struct, tag="machine", rename="camel"):
    cpu: str
    cores: int | None
    memory_gib: float
    system: str
    python: str
    load_average: float
    scale: float


class Result(msgspec.Struct, tag="case"):
    case: str
    seconds: float
    rows: list[Row]
    notes: list[str]
    # Why the case failed. It then has no rows.
    error: str | None


def this_machine(scale: float) -> Machine:
    cpu = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line for line in lines if line.startswith("model name")).partition(": ")[2]
    return Machine(
        cpu,
        psutil.cpu_count(),
        round(psutil.virtual_memory().total / 2**30, 1),
        f"{platform.system()} {platform.release()}",
        f"{platform.python_implementation()} {platform.python_version()}",
        round(psutil.getloadavg()[0], 2),
        scale,
    )


def print_json(record: Machine | Result) -> None:
    click.echo(msgspec.json.encode(record))


def print_text(record: Machine | Result) -> None:
    if isinstance(record, Machine):
        click.echo(
            f"{record.cpu}, {record.cores} cores, {record.memory_gib} GiB, {record.system}, "
            f"{record.python}. Load average at the start: {record.load_average}."
        )
        if record.scale != 1:
            click.echo(f"The scale is {record.scale:g}, and the targets are meant for 1.")
        return
    click.secho(f"\n{record.case} ({record.seconds:.0f} s)", bold=True)
    if record.error:
        click.secho(f"  FAILED: {record.error}", fg="red")
        return
    table = [("", "median", "", "spread", "runs", "target", ""), *map(_cells, record.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        columns = zip(cells, "<><>><<", widths, strict=True)
        click.echo("".join(f"  {cell:{side}{width}}" for cell, side, width in columns).rstrip())
    for note in record.notes:
        click.echo(f"  {note}")


def _cells(row: Row) -> tuple[str, ...]:
    runs = len(row.values)
    return (
        row.name,
        _number(row.median),
        row.unit,
        f"{_number(row.min)} to {_number(row.max)}" if runs > 1 else "",
        str(runs),
        f"{row.target.relation} {_number(row.target.bound)}" if row.target else "",
        {True: "met", False: "MISSED", None: ""}[row.met],
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
