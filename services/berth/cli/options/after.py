"""`--after` and its kin, which take ids as `berth submit` prints them."""

from collections.abc import Sequence
from itertools import groupby, takewhile

import click

from berth.cli.options.common import Command, add_options
from berth.cli.rendering.terminal import note
from berth.model.indexes import split_task_id
from berth.model.limits import MAX_DEPENDENCIES

_HELP = {
    "--after": "Start once these have succeeded, and be cancelled if one does not. Repeatable.",
    "--after-any": "Start once these have ended, however they did.",
    "--after-failure": "Start once these have ended without success.",
    "--after-each": "Start each task once the task with its index in these arrays has succeeded.",
}


def after_options(command: Command) -> Command:
    return add_options(
        command,
        (
            click.option(flag, multiple=True, metavar="ID[,ID]", callback=_ids, help=help)
            for flag, help in _HELP.items()
        ),
    )


class TakesTaskIds(click.Command):
    """The shell splits `--after $(berth submit --array ...)`, and a task is not the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        while not ctx.resilient_parsing:
            command = self.make_parser(ctx).parse_args(list(args))[0].get("command")
            at = len(args) - len(command) if isinstance(command, tuple) else 0
            if not (tasks := _more_tasks(args[:at], args[at:])):
                break
            args = [*args[: at - 1], " ".join([args[at - 1], *tasks]), *args[at + len(tasks) :]]
        return super().parse_args(ctx, args)


def _more_tasks(options: list[str], words: list[str]) -> list[str]:
    """The first of `words`, if they are of the same array as the id that `options` end with."""
    flag, _, value = "".join(options[-1:]).partition("=")
    if flag not in _HELP:
        flag, value = ["", "", *options][-2:]
    array = _array_of(value) if flag in _HELP else None
    return list(takewhile(lambda word: _array_of(word) == array, words)) if array else []


def _array_of(id: str) -> str | None:
    task = split_task_id(id)
    return task[0] if task else None


def _ids(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> list[str] | None:
    found: list[str] = []
    for text in texts:
        if not text.replace(",", " ").strip():
            raise click.BadParameter("the id is empty: did the command that was to print it fail?")
        for part in text.split(","):
            for array, group in groupby(part.split(), _array_of):
                ids = list(group)
                if array and len(ids) > 1 and _needs_the_array(option.name, ids):
                    note(f"The {len(ids):,} ids from {ids[0]} on are taken as the array {array}.")
                    ids = [array]
                found += ids
    return list(dict.fromkeys(found)) or None


def _needs_the_array(option: str | None, tasks: list[str]) -> bool:
    """Otherwise, waiting for each task comes to the same, even if they are not of an array."""
    return option in ("after_each", "after_failure") or len(tasks) > MAX_DEPENDENCIES
