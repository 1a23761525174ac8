"""`berth decide`: the scheduler as a filter."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import click

from berth.cli.options.common import out_option
from berth.cli.rendering.terminal import note
from berth.engine import Engine
from berth.importers.event_lines import Group, read_groups
from berth.importers.text import STANDARD_INPUT
from berth.runtime.collector import collect_less_often
from berth.wire.codec import encode


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@out_option("Make each file a run of its own, and write its decisions to DIR under the same name.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def decide(files: tuple[str, ...], out: Path | None) -> None:
    """Turn events into decisions, both as JSON Lines, with the scheduler's own engine.

    It needs no pool. The files, or standard input, are read as one stream. Each event's `time` is
    the clock, and cannot go back. Events with the same time are applied together, and
    {"type": "tick", "time": T} only moves the clock. A tick with "decide": true also ends such a
    group. An invalid line is reported and skipped, and the exit status is then 1.
    """
    files = files or (STANDARD_INPUT,)
    if out is None:
        faults = _run(files, sys.stdout.buffer)
    else:
        faults = 0
        targets = _targets(files, out)
        out.mkdir(parents=True, exist_ok=True)
        for target, file in targets.items():
            with target.open("wb") as output:
                faults += _run([file], output)
    if faults:
        sys.exit(1)


def _targets(files: Iterable[str], out: Path) -> dict[Path, str]:
    targets: dict[Path, str] = {}
    for file in files:
        name = "decisions.jsonl" if file == STANDARD_INPUT else Path(file).name.removesuffix(".gz")
        target = out / name
        if target in targets:
            raise click.UsageError(f"{targets[target]} and {file} would both go to {target}.")
        if target.resolve() == Path(file).resolve():
            raise click.UsageError(f"{file} would be overwritten: choose another --out.")
        targets[target] = file
    return targets


def _run(files: Sequence[str], output: BinaryIO) -> int:
    """Decide one stream of events, and count the lines and files that could not be used."""
    collect_less_often()
    engine = Engine()
    faults = 0
    for item in read_groups(files):
        if isinstance(item, Group):
            decisions = engine.advance(item.events, item.time)
            output.writelines(encode(decision) + b"\n" for decision in decisions)
            if STANDARD_INPUT in files:
                output.flush()  # The writer of the pipe may be waiting for these.
        else:
            note(str(item))
            faults += 1
    output.flush()
    return faults
