"""`scripts/bench`: run the named cases, and print each one's figures as it ends."""

import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks.bench import Bench
from benchmarks.cases import CASES
from benchmarks.figures import rows_of
from benchmarks.output import Result, print_json, print_text, this_machine
from berth.model.errors import BerthError


def _run(bench: Bench, name: str, runs: int | None) -> Result:
    case, began = CASES[name], time.monotonic()
    bench.runs, bench.notes = runs or case.runs, []
    try:
        rows, error = rows_of(case.measure(bench)), None
    except (AssertionError, BerthError) as failure:
        rows, error = [], str(failure) or repr(failure)
    return Result(name, round(time.monotonic() - began, 1), rows, bench.notes, error)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option("--runs", type=click.IntRange(1), metavar="N", help="Default: see --list.")
@click.option(
    "--scale",
    type=click.FloatRange(0.001, 10),
    default=1.0,
    metavar="F",
    help="Multiply sizes and timed windows by this. The targets are meant for 1.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.option("--list", "only_list", is_flag=True, help="List the cases and their runs.")
def main(
    names: tuple[str, ...], runs: int | None, scale: float, as_json: bool, only_list: bool
) -> None:
    """Measure the named cases, or all of them, against their targets.

    Live cases start a Kafka broker, or use the one at BERTH_TEST_KAFKA. Every run is audited
    outside the timed part. A wrong answer exits with 1, and a missed target is only shown.
    """
    if only_list:
        for name, case in CASES.items():
            click.echo(f"{name:<16}{case.runs}  {case.title}")
        return
    show = print_json if as_json else print_text
    show(this_machine(scale))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory, failed = Path(tempfile.mkdtemp(prefix="berth-bench-")), False
    try:
        with Bench(directory, scale) as bench:
            for name in names or CASES:
                show(result := _run(bench, name, runs))
                failed |= result.error is not None
    finally:
        if not failed:
            shutil.rmtree(directory)
    if failed:
        sys.exit(f"A case failed. The logs and data are in {directory}")


if __name__ == "__main__":
    main(prog_name="scripts/bench")
