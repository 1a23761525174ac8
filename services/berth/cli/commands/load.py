"""`berth load`: a source in real time, against a live pool."""

import asyncio
import math
import signal
import sys
from pathlib import Path

import click

from berth.cli.commands.shared import sources
from berth.cli.options.common import bus_options, json_option, out_option
from berth.cli.options.values import checked
from berth.cli.rendering.summary_tables import print_summary
from berth.cli.rendering.terminal import note, print_json, progress, say
from berth.log import Bus
from berth.model.text import counted
from berth.sim.live import End, Load, Result
from berth.summary.report import Report


def _positive(value: float) -> float:
    if not (math.isfinite(value) and value >= 0.001):
        raise ValueError("give a number of at least 0.001")
    return value


@click.command()
@sources.source_options
@click.option("--config", "config_file", metavar="FILE", help="Use this config, not the source's.")
@click.option(
    "--speed",
    type=float,
    callback=checked(_positive),
    metavar="N",
    help="Play N times as fast. No run time limits are sent then.",
)
@click.option(
    "--timeout",
    type=float,
    callback=checked(_positive),
    metavar="SECONDS",
    help="Give up after this long: report what there is, cancel the rest and exit with 1.",
)
@out_option("Write the run's report here.")
@json_option
@bus_options
def load(
    bus: Bus,
    source_file: str,
    nodes_file: str | None,
    columns: str | None,
    config_file: str | None,
    speed: float | None,
    timeout: float | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Play SOURCE against a live pool in real time, and act as the downstream system too.

    SOURCE is whatever `berth simulate` takes. The pool needs a running scheduler, and its config
    is replaced, so a pool that holds anyone else's work is refused. On Ctrl-C, the run's work is
    cancelled.
    """
    configs = sources.open_configs([config_file] if config_file else [])
    source = sources.open_source(source_file, nodes_file, columns)
    notes = sources.describe_source(source_file, source, own_config=not configs)
    name, config = next(iter(configs.items()), ("the source's config", source.config))
    config = sources.fit_config(source, config, name, nodes_given=nodes_file is not None)
    report = Report(out, title=Path(source_file).name, notes=notes)

    async def play() -> Result:
        async with bus.open() as log:
            with progress("Finished", source.workloads) as bar:
                run = Load(log, source, config, report, speed=speed, on_progress=bar, on_note=note)

                def interrupt(number: int) -> None:
                    run.interrupt()
                    asyncio.get_running_loop().remove_signal_handler(number)  # Twice ends it.

                for number in signal.SIGINT, signal.SIGTERM:
                    asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
                return await run.run(timeout)

    result = asyncio.run(play())
    summary = report.finish().summary
    if as_json:
        print_json([summary])
    else:
        print_summary(summary)
        say()
    remark = note if as_json else say
    sources.name_waiting(result.stuck, remark)
    finished = sum(summary.pool.outcomes.values())
    rate = finished / max(result.seconds, 0.001)
    pace = f"{result.seconds:,.1f} s, {rate:,.1f} a second"
    remark(f"{counted(finished, 'workload')} finished in {pace}.")
    sources.note_report(out)
    if result.cancelled:
        note(f"Cancelled the {result.cancelled:,} that were unfinished.")
    if result.left_behind:
        note(f"{result.left_behind:,} may still be in the pool. The next load clears them.")
    if result.end in (End.TIMED_OUT, End.INTERRUPTED):
        cause = "timed out" if result.end is End.TIMED_OUT else "was interrupted"
        sys.exit(f"berth: the load {cause}, with {result.submitted:,} of {len(source.jobs):,} sent")
