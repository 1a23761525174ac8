"""The options of a scheduler, for `berth scheduler` and `berth up`."""

from functools import wraps
from typing import Any

import click

from berth.cli.options.common import Command
from berth.cli.options.config_files import read_config


class _ConfigFiles(click.Command):
    """Lets one `--config` take all the files that follow it, as a shell's `*.yaml` gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            is_file = word == "-" or not word.startswith("-")
            if is_file and spread[-2:-1] == ["--config"]:
                spread.append("--config")
            spread.append(word)
        return super().parse_args(ctx, spread)


def scheduler_command(command: Command) -> click.Command:
    return click.command(cls=_ConfigFiles)(command)


def starter_option(command: Command) -> Command:
    """Add `--config`, and pass on `starter`: the files' config, or None."""

    @click.option(
        "--config",
        "files",
        multiple=True,
        metavar="FILE...",
        help="A config to apply if the pool has none yet. `berth apply` changes one that it has.",
    )
    @wraps(command)
    def with_starter(*args: Any, files: tuple[str, ...], **rest: Any) -> Any:
        return command(*args, starter=read_config(files) if files else None, **rest)

    return with_starter
