"""`berth simulate`: a source in virtual time, under one config or several."""

from collections.abc import Callable
from pathlib import Path

import click

from berth.cli.commands.shared import sources
from berth.cli.options.common import json_option, out_option
from berth.cli.rendering.comparison_tables import print_comparison
from berth.cli.rendering.summary_tables import print_summary
from berth.cli.rendering.terminal import note, print_json, progress, say
from berth.model.quantity import format_amount
from berth.model.status import PoolStatus
from berth.model.text import counted
from berth.sim import virtual
from berth.summary.compare import compare, write_comparison


@click.command()
@sources.source_options
@click.option(
    "--config",
    "config_files",
    multiple=True,
    metavar="FILE",
    help="Use this config, and not the source's own. Give several to compare them.",
)
@out_option("Write the report, events.jsonl and decisions.jsonl here.")
@click.option(
    "--at-once",
    is_flag=True,
    help="Submit every row at time 0 and end nothing, to measure packing.",
)
@json_option
def simulate(
    source_file: str,
    nodes_file: str | None,
    columns: str | None,
    config_files: tuple[str, ...],
    out: Path | None,
    at_once: bool,
    as_json: bool,
) -> None:
    """Play SOURCE in virtual time, on the scheduler's own engine. It needs no pool.

    SOURCE is a Kueue generator file, an SWF log, an Alibaba pod list, Slurm's sacct output, a
    CSV of jobs or JSON Lines of events, gzipped or not. Work left waiting is named, and is no
    error. With several configs, each run gets a folder in DIR, and DIR/report.html compares them
    with the first.
    """
    configs = sources.open_configs(config_files, taken=("report.html", "comparison.json"))
    source = sources.open_source(source_file, nodes_file, columns, at_once=at_once)
    notes = sources.describe_source(source_file, source, own_config=not configs)
    configs = configs or {"the source's config": source.config}
    for name, config in configs.items():
        configs[name] = sources.fit_config(source, config, name, nodes_given=nodes_file is not None)

    title, comparing = Path(source_file).name, len(configs) > 1
    played = {}
    for name, config in configs.items():
        with progress(f"Simulating with {name}", source.workloads) as on_progress:
            played[name] = virtual.simulate(
                source,
                config,
                out / name if out and comparing else out,
                title=f"{title} with {name}" if config_files else title,
                notes=notes,
                is_compared=comparing,
                on_progress=on_progress,
            )
    runs = {name: each.run for name, each in played.items()}
    comparison = compare(runs) if comparing else None
    if comparison and out:
        write_comparison(out, comparison, runs, title=title, notes=notes)

    summary = next(iter(runs.values())).summary
    if as_json:
        print_json([comparison or summary])
    elif comparison and not at_once:
        print_comparison(comparison)
        say()
    elif not at_once:  # With no time passing, waits and means say nothing.
        print_summary(summary)
        say()
    remark = note if as_json else say
    for name, (run, engine) in played.items():
        if at_once or run.summary.pool.pending:
            if comparing:
                remark(f"With {name}:")
            if at_once:
                total = counted(source.workloads, "workload")
                remark(f"Admitted {run.summary.pool.admitted:,} of {total}.")
                _show_packing(engine.view.pool(), remark)
            sources.name_waiting(engine.view.workloads(), remark)
    sources.note_report(out)


def _show_packing(pool: PoolStatus, remark: Callable[[str], None]) -> None:
    for resource, capacity in pool.capacity.pairs:
        if capacity:
            allocated = pool.allocated.get(resource, 0)
            amounts = f"{format_amount(allocated)} of {format_amount(capacity)}"
            remark(f"Allocated {allocated / capacity:.2%} of the fleet's {resource}: {amounts}.")
