"""`berth replay`: verify a history, or try other configs on it."""

import sys
from pathlib import Path

import click

from berth.cli.commands.shared import sources
from berth.cli.commands.shared.pool import on_pool
from berth.cli.options.common import bus_options, json_option, out_option
from berth.cli.rendering.comparison_tables import print_comparison
from berth.cli.rendering.terminal import note, print_json, progress, say
from berth.log import Bus
from berth.model.text import counted
from berth.sim import what_if
from berth.sim.folder import check_folder, verify_folder
from berth.store.replay import verify_history
from berth.summary.compare import compare, write_comparison
from berth.summary.report import Report

_RECORDED = "recorded"
_LONGEST_SHOWN = 2000
_CHANGED = "The record was changed, or a version of Berth that decides otherwise wrote it."
_EARLIER_VERSION = (
    "An earlier version of Berth took this decision, and this one may rightly decide otherwise. "
    "Verify it with that version. Once this one has led the pool, replay goes on from there."
)


@click.command()
@click.argument(
    "folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--config",
    "config_files",
    multiple=True,
    metavar="FILE",
    help="Show what this config would have done. It may be given several times.",
)
@out_option("With --config: write the comparison here, and each run's report in a folder.")
@json_option
@bus_options
def replay(
    bus: Bus, folder: Path | None, config_files: tuple[str, ...], out: Path | None, as_json: bool
) -> None:
    """Decide the history of the pool, or of a FOLDER that `berth simulate` wrote, again.

    Each decision is verified byte for byte. At the first difference, both versions are shown and
    the exit status is 1.

    With --config, the recorded submissions, run times, cancels, holds and nodes are played under
    that config, and the two outcomes are shown side by side. A workload that depends on another
    follows that one's new end. Nothing is ever written to the pool.
    """
    if folder:
        check_folder(folder)
    if out and not config_files:
        raise click.UsageError("--out needs --config: verifying writes nothing.")
    if out and folder and out.resolve() == folder.resolve():
        raise click.UsageError(f"--out would overwrite the report in {folder}: choose another.")
    if config_files:
        _try_configs(bus, folder, config_files, out, as_json)
    else:
        _verify(bus, folder, as_json)


def _verify(bus: Bus, folder: Path | None, as_json: bool) -> None:
    with progress("Verified", None) as bar:
        if folder:
            result = verify_folder(folder, bar)
        else:
            result = on_pool(bus, lambda log: verify_history(log, bar))
    difference = None
    if result.difference:
        seq, recorded, replayed = result.difference
        difference = {"seq": seq, "recorded": _text(recorded), "replayed": _text(replayed)}
    if as_json:
        counts = {"steps": result.steps, "confirmed": result.confirmed}
        skipped = [{"firstSeq": seqs[0], "lastSeq": seqs[-1]} for seqs in result.skipped]
        answer = {**counts, "firstSeq": result.first_seq, "difference": difference}
        print_json([{**answer, "skipped": skipped} if skipped else answer])
    elif difference:
        say(
            f"The first difference is at seq {difference['seq']}, after {result.confirmed:,} equal."
        )
        for side in "recorded", "replayed":
            say(f"  {side}: {str(difference[side] or 'no such decision')[:_LONGEST_SHOWN]}")
        say(_EARLIER_VERSION if result.is_earlier_version else _CHANGED)
    else:
        say(
            f"Verified {counted(result.confirmed, 'decision')} from seq {result.first_seq} on, in "
            f"{counted(result.steps, 'step')}: each is the same, byte for byte."
        )
    for seqs in () if as_json else result.skipped:
        say(
            f"Not verified: seq {seqs[0]} to {seqs[-1]}. An earlier version of Berth decided "
            "otherwise there, or the journal has a break. Replay went on from the next snapshot."
        )
    if difference:
        sys.exit(1)


def _text(decision: bytes | None) -> str | None:
    return None if decision is None else decision.decode(errors="replace")


def _try_configs(
    bus: Bus, folder: Path | None, files: tuple[str, ...], out: Path | None, as_json: bool
) -> None:
    configs = sources.open_configs(files, taken=(_RECORDED, "report.html", "comparison.json"))
    title = folder.resolve().name if folder else f"The pool {bus.pool}"
    recorded = (out and out / _RECORDED, f"{title}, as recorded")
    if folder:
        recording = what_if.read_folder(folder, *recorded)
    else:
        recording = on_pool(bus, lambda log: what_if.read_pool(log, *recorded))
    assumptions = recording.history.assumptions

    runs, engines = {_RECORDED: recording.report.finish()}, {}
    for name, config in configs.items():
        report = Report(
            out and out / name, title=f"{title} with {name}", notes=assumptions, is_compared=True
        )
        with progress(f"Trying {name}", len(recording.history.arrivals)) as bar:
            runs[name], engines[name] = recording.try_config(config, report, bar)
    comparison = compare(runs, recording.cut_off)
    remark = note if as_json else say
    if as_json:
        print_json([comparison])
    else:
        print_comparison(comparison)
        say()
    for name, engine in engines.items():
        pool = runs[name].summary.pool
        if pool.pending or pool.rejections_by_reason:
            remark(f"With {name}:")
            for reason, count in pool.rejections_by_reason.items():
                remark(f"{count:,} rejected as {reason}, and in no mean.")
            sources.name_waiting(engine.view.workloads(), remark)
    remark("Assumptions:")
    for assumption in assumptions:
        remark(f"  {assumption}")
    if out:
        write_comparison(out, comparison, runs, title=title, notes=assumptions)
        sources.note_report(out)
