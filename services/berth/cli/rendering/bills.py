"""A bill as a table or as CSV."""

import csv
import sys
from collections.abc import Sequence
from decimal import Decimal

from berth.cli.rendering.terminal import note, print_table, say
from berth.model.history import Bill, BillLine, Dimension
from berth.model.resources import counts_bytes
from berth.model.text import counted, first_few
from berth.summary.tables import csv_cell
from berth.summary.times import rfc3339

_MOST_COLUMNS = 8


def print_bill(bill: Bill, by: Sequence[Dimension]) -> None:
    period = f"from {_time(bill.since)} to {_time(bill.until)}"
    if not bill.lines:
        say(f"Nothing was used {period}.")
        return
    resources, has_costs = _resources(bill), _has_costs(bill)
    shown, lines = sorted(resources[:_MOST_COLUMNS]), _in_order(bill, by)
    figures = [[*(line.hours.get(name) for name in shown), line.cost] for line in lines]
    names = [_names(line, by) for line in lines]
    if len(figures) > 1:
        figures.append([sum(filter(None, column)) for column in zip(*figures, strict=True)])
        names.append(["total", *[""] * (len(by) - 1)])
    header = [*by, *(f">{each}" for each in _headings(shown)), *[">cost"] * has_costs]
    rows = ([*whose, *map(_rounded, row)] for whose, row in zip(names, figures, strict=True))
    print_table(header, (row[: len(header)] for row in rows))
    say()
    say(f"This is what was held {period}.")
    if bill.running:
        say(f"{counted(bill.running, 'attempt')} had not ended, and counted up to then.")
    if hidden := resources[_MOST_COLUMNS:]:
        say(f"--csv also has the hours of {first_few(hidden)}.")


def print_bill_csv(bill: Bill, by: Sequence[Dimension]) -> None:
    """With no total, so that a spreadsheet can add up a column."""
    resources, has_costs = sorted(_resources(bill)), _has_costs(bill)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    hours = [csv_cell(f"{name} {_unit(name)}") for name in resources]
    writer.writerow([*by, *hours, *["cost"] * has_costs])
    for line in _in_order(bill, by):
        figures = [*(line.hours.get(name, 0) for name in resources), *[line.cost] * has_costs]
        writer.writerow([*map(csv_cell, _names(line, by)), *map(_exact, figures)])


def print_bill_notes(bill: Bill) -> None:
    unpriced = [f"{name} of {flavor}" for flavor, names in bill.unpriced.items() for name in names]
    if unpriced:
        note(f"There is no price for {first_few(unpriced, 6)}, so that costs nothing here.")
    for text in bill.notes:
        note(text)


def _in_order(bill: Bill, by: Sequence[Dimension]) -> list[BillLine]:
    return sorted(bill.lines, key=lambda line: [name or "" for name in _names(line, by)])


def _resources(bill: Bill) -> list[str]:
    """Those that most lines have come first."""
    lines: dict[str, int] = {}
    for line in bill.lines:
        for name in line.hours:
            lines[name] = lines.get(name, 0) + 1
    return sorted(lines, key=lambda name: (-lines[name], name))


def _has_costs(bill: Bill) -> bool:
    return any(line.cost is not None for line in bill.lines)


def _names(line: BillLine, by: Sequence[Dimension]) -> list[str | None]:
    names = {"user": line.user, "queue": line.queue, "class": line.class_, "flavor": line.flavor}
    return [names[dimension] for dimension in by]


def _headings(resources: list[str]) -> list[str]:
    """`nvidia.com/gpu` is `gpu`, unless there is another."""
    short = [name.rpartition("/")[2] for name in resources]
    return [
        f"{brief if short.count(brief) == 1 else name}-{_unit(name)}"
        for name, brief in zip(resources, short, strict=True)
    ]


def _unit(resource: str) -> str:
    return "GiB-hours" if counts_bytes(resource) else "hours"


def _rounded(value: float | None) -> str | None:
    if value is None:
        return None
    return _exact(float(f"{value:.2g}")) if 0 < value < 0.01 else f"{value:,.2f}"


def _exact(value: float | None) -> str | None:
    """Never with an exponent."""
    return None if value is None else f"{Decimal(repr(value)).normalize():f}"


def _time(millis: int) -> str:
    return f"{rfc3339(max(0, millis))[:19].replace('T', ' ')} UTC"
