"""`berth demo`: the whole pipeline, with nothing to set up and nothing left behind."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from berth.cli.commands.shared import sources
from berth.cli.options.common import json_option, out_option
from berth.cli.rendering.summary_tables import print_summary
from berth.cli.rendering.terminal import note, print_json, progress, say
from berth.sim.demo import STORY, run_demo, sample_load
from berth.summary.report import Report

_NEXT = (
    "What to try next:",
    "  berth demo --out demo      the same, with charts in demo/report.html",
    "  berth up --run             a pool on this machine; then, in another terminal:",
    "  berth submit -- echo hi    run a command through it",
    "  berth simulate --help      try a config on your own cluster's history",
)


@click.command()
@out_option("Write the report here.")
@json_option
def demo(out: Path | None, as_json: bool) -> None:
    """Run the scheduler and the recorder on a temporary log, play sample load, and sum it up.

    It takes a few seconds, needs no broker, and touches no pool of yours.
    """
    source = sample_load()
    remark = note if as_json else say
    for line in (*STORY, "", "Running the scheduler and the recorder on a temporary log...", ""):
        remark(line)
    report = Report(out, title="Berth's demo", notes=STORY)
    with TemporaryDirectory(prefix="berth-demo-") as log, progress("", len(source.jobs)) as bar:
        summary = asyncio.run(run_demo(Path(log), source, report, bar))
    if as_json:
        print_json([summary])
    else:
        print_summary(summary)
        for line in ("", *_NEXT):
            say(line)
    sources.note_report(out)
