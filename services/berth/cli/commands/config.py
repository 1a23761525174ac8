"""`berth config`: print the config, or compare it with files."""

import sys

import click

from berth.cli.commands.shared.pool import Pool, look_at
from berth.cli.options.common import json_option, pool_options
from berth.cli.options.config_files import read_config
from berth.cli.rendering.config_changes import compare
from berth.cli.rendering.config_text import to_yaml
from berth.cli.rendering.terminal import note, print_json, say
from berth.client.target import Target
from berth.model.config import Config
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
@pool_options
def get(revision: int | None, as_json: bool, target: Target) -> None:
    """Print the config in force, in a form that `berth apply` takes back."""
    pool, revision, found = _read(target, revision)
    if found is None:
        raise BerthError(pool.no_config())
    if as_json:
        print_json([found])
    else:
        say(f"# Revision {revision} of the pool {pool.outline.pool}")
        sys.stdout.write(to_yaml(found))


@config.command(short_help="Show what applying files would change.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@_revision_option
@click.option("--exit-code", is_flag=True, help="Exit 1 if anything would change.")
@json_option
@pool_options
def diff(
    files: tuple[str, ...], revision: int | None, exit_code: bool, as_json: bool, target: Target
) -> None:
    """Show what `berth apply FILE...` would add (+), remove (-) and change (~)."""
    proposed = read_config(files)
    pool, revision, present = _read(target, revision)
    changes = compare(present, proposed)
    if present is None:
        note(f"The pool {pool.outline.pool} has no config yet, so everything is new.")
    elif not changes:
        note(f"No change from revision {revision}.")
    if as_json:
        print_json(change.as_record() for change in changes)
    else:
        for change in changes:
            say(str(change))
    if changes and exit_code:
        sys.exit(1)


def _read(target: Target, revision: int | None) -> tuple[Pool, int, Config | None]:
    async def read(pool: Pool) -> tuple[Pool, int, Config | None]:
        found = await pool.queries.config(revision)
        return pool, found.revision, found.config

    return look_at(target, read)
