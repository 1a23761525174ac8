"""What `simulate`, `load` and `replay` share: their files, and how they speak of a run."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from berth.cli.options.common import Command, add_options
from berth.cli.options.config_files import read_config
from berth.cli.rendering.terminal import note
from berth.importers.text import place
from berth.importers.traces.source import Source
from berth.model.config import Config
from berth.model.errors import BerthError
from berth.model.status import WorkloadStatus
from berth.model.text import counted, first_few

_MOST_NAMED = 10


def source_options(command: Command) -> Command:
    """Add the argument `source_file`, `--nodes` and `--columns`."""
    options = (
        click.argument("source_file", metavar="SOURCE"),
        click.option(
            "--nodes",
            "nodes_file",
            metavar="FILE",
            help="Use these nodes: a node list, or JSON Lines of node.stats.",
        ),
        click.option(
            "--columns",
            metavar="A,B,...",
            help="The columns of a table with no header, such as sacct's --format.",
        ),
    )
    return add_options(command, options)


def open_source(
    file: str, nodes_file: str | None, columns: str | None, *, at_once: bool = False
) -> Source:
    from berth.importers.traces.formats import read_source
    from berth.importers.traces.node_lists import read_nodes

    nodes = None
    if nodes_file:
        nodes = read_nodes(nodes_file, lambda text: note(f"{place(nodes_file)}: {text}"))
    names = None if columns is None else re.split(r"\s*[,|\s]\s*", columns.strip())
    source = read_source(file, columns=names, at_once=at_once, on_nodes=nodes is not None)
    source.nodes = nodes or source.nodes
    return source


def describe_source(file: str, source: Source, *, own_config: bool) -> list[str]:
    """Print what was read. The same is returned for the report, which gets no local path."""
    what = f"is {source.kind} with {counted(len(source.jobs), 'job')}."
    lines = []
    if source.skipped:
        lines.append(f"Skipped {len(source.skipped):,} of its rows: {source.skipped}.")
    config_note = source.config_note if own_config else None
    lines += filter(None, (*source.notes, config_note, source.credit))
    for line in (f"{place(file)} {what}", *lines):
        note(line)
    return [f"{place(Path(file).name)} {what}", *lines]


def open_configs(files: Sequence[str], taken: Iterable[str] = ()) -> dict[str, Config]:
    """Each file's config, under a name of its own that is fit for a folder."""
    configs: dict[str, Config] = {}
    used = {name.casefold() for name in taken}
    for file in files:
        config = read_config([file])
        name = stem = Path(file).resolve().name.removesuffix(".gz").rsplit(".", 1)[0] or "config"
        number = 1
        while name.casefold() in used or not name.strip("."):
            number += 1
            name = f"{stem}-{number}"
        used.add(name.casefold())
        configs[name] = config
    return configs


def fit_config(source: Source, config: Config, name: str, *, nodes_given: bool) -> Config:
    """Refuse or remark on a config that does not suit the source.

    The source's levels of topology describe its nodes, so a config that names none gets those.
    """
    if not config.settings.is_placing:
        if nodes_given:
            note(f"Warning: {name} has no settings.placement, so the nodes play no part.")
    elif not source.nodes:
        raise BerthError(f"{name} places work on nodes, and there are none: give --nodes FILE")
    known = {*config.queues}
    known.update(a.rpartition("/")[2] for queue in config.queues.values() for a in queue.aliases)
    if unknown := sorted({job.submission.queue for job in source.jobs} - known):
        queues = first_few(unknown, _MOST_NAMED)
        note(f"Warning: {name} lacks these queues, so their jobs are rejected: {queues}.")
    levels = config.settings.topology_levels or source.config.settings.topology_levels
    return replace(config, settings=replace(config.settings, topology_levels=levels))


def name_waiting(workloads: Iterable[WorkloadStatus], say: Callable[[str], None]) -> None:
    waiting = [workload for workload in workloads if workload.state == "waiting"]
    if waiting:
        say(f"{len(waiting):,} left waiting:")
    for reason, count in Counter(workload.reason for workload in waiting).most_common():
        ids = [workload.id for workload in waiting if workload.reason is reason]
        say(f"  {count:,} for {reason or 'their turn'}: {first_few(ids, _MOST_NAMED)}")


def note_report(out: Path | None) -> None:
    if out:
        note(f"Wrote {out / 'report.html'} and the files beside it.")
