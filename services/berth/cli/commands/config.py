"""`berth config`: print the config, or compare it with files."""

import asyncio
import sys
from contextlib import aclosing

import click

from berth.cli.config_files import read_config
from berth.cli.config_text import compare, to_yaml
from berth.cli.options import bus_options, json_option
from berth.cli.pool import load_pool, no_config
from berth.cli.terminal import note, print_json, say
from berth.client.decisions import read_decision
from berth.client.history import read_backwards
from berth.log import Bus
from berth.model import topics
from berth.model.config import Config
from berth.model.decisions import ConfigAccepted
from berth.model.errors import BerthError

_revision_option = click.option(
    "--revision",
    type=click.IntRange(1),
    metavar="N",
    help="An earlier revision, in place of the one in force.",
)


@click.group()
def config() -> None:
    """Print the config, or compare it with files."""


@config.command()
@_revision_option
@json_option
@bus_options
def get(revision: int | None, as_json: bool, bus: Bus) -> None:
    """Print the config in force, in a form that `berth apply` takes back."""
    revision, found = asyncio.run(_read(bus, revision))
    if found is None:
        raise BerthError(no_config(bus))
    if as_json:
        print_json([found])
    else:
        say(f"# Revision {revision} of the pool {bus.pool}")
        sys.stdout.write(to_yaml(found))


@config.command(short_help="Show what applying files would change.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@_revision_option
@click.option("--exit-code", is_flag=True, help="Exit 1 if anything would change.")
@json_option
@bus_options
def diff(
    files: tuple[str, ...], revision: int | None, exit_code: bool, as_json: bool, bus: Bus
) -> None:
    """Show what `berth apply FILE...` would add (+), remove (-) and change (~)."""
    proposed = read_config(files)
    revision, present = asyncio.run(_read(bus, revision))
    changes = compare(present, proposed)
    if present is None:
        note(f"The pool {bus.pool} has no config yet, so everything is new.")
    elif not changes:
        note(f"No change from revision {revision}.")
    if as_json:
        print_json(change.as_record() for change in changes)
    else:
        for change in changes:
            say(str(change))
    if changes and exit_code:
        sys.exit(1)


async def _read(bus: Bus, revision: int | None) -> tuple[int, Config | None]:
    async with bus.open() as log:
        engine = await load_pool(log)
        if revision is None or revision == engine.revision or engine.config is None:
            return engine.revision, engine.config
        if revision > engine.revision:
            raise BerthError(f"There is no revision {revision}: the latest is {engine.revision}.")
        oldest = engine.revision
        async with aclosing(read_backwards(log, topics.DECISIONS)) as records:
            async for record in records:
                decision = read_decision(record) if record.key is None else None
                if isinstance(decision, ConfigAccepted):
                    oldest = decision.revision
                    if oldest == revision:
                        return revision, decision.config
        raise BerthError(
            f"Revision {revision} has expired from the decisions topic: the oldest is {oldest}."
        )
