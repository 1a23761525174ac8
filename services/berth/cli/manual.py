"""docs/commands.md, made from the commands' own help."""

import inspect
import re
from collections.abc import Iterator

import click

from berth.cli import COMMANDS, berth
from berth.cli.options.common import bus_options

_INTRODUCTION = """\
# Commands

<!-- Written by scripts/manual from the commands' help. Edit the help, not this page. -->

`berth COMMAND --help` gives the same text. Results go to standard output, and warnings and errors
to standard error. The exit status is 0 for success, 1 for a failure that the message explains,
2 for wrong usage, and 130 for work that Ctrl-C cut short. Tables show local time, and `--json`
gives epoch milliseconds.
"""
# Options, and what Markdown would take for a tag or for emphasis.
_LITERAL = re.compile(r"`[^`]*`|(?<![\w-])--?[a-z][\w-]*|\S*[<*]\S*")


@click.command()
@bus_options
def _with_bus() -> None:
    pass


_BUS_OPTIONS = {option.name for option in _with_bus.params}


def commands_page() -> str:
    root = click.Context(berth, info_name="berth")
    lines = [_INTRODUCTION, "| command | job |", "| --- | --- |"]
    for section in COMMANDS.values():
        lines += (f"| [`{name}`](#berth-{name}) | {job} |" for name, job in section.items())
    lines += ["", "## Choosing a pool", "", "A command whose usage shows `[POOL]` takes these.", ""]
    lines += _option_table(click.Context(_with_bus), _with_bus.params)
    for heading, section in COMMANDS.items():
        lines += [f"## {heading}", ""]
        for name in section:
            lines += _describe(root, berth, name)
    return "\n".join(lines)


def _describe(parent: click.Context, group: click.Group, name: str) -> Iterator[str]:
    command = group.get_command(parent, name)
    assert command is not None
    context = click.Context(command, parent, name)
    yield from (f"### {context.command_path}", "")
    own = command.params
    usage = command.collect_usage_pieces(context)
    if {option.name for option in own} >= _BUS_OPTIONS:
        own = [option for option in own if option.name not in _BUS_OPTIONS]
        usage.insert(0, "[POOL]")
    yield from ("```text", " ".join([context.command_path, *usage]), "```", "")
    for paragraph in inspect.cleandoc(f"{command.help}\n\n").split("\n\n"):
        if paragraph.lstrip().startswith("\b"):  # click leaves such a paragraph as it is written.
            yield from ("```text", inspect.cleandoc(paragraph.replace("\b", "")), "```", "")
        elif paragraph.strip():
            yield from (_markdown(paragraph.strip()), "")
    yield from _option_table(context, own)
    if isinstance(command, click.Group):
        for subcommand in command.commands:
            yield from _describe(context, command, subcommand)


def _option_table(context: click.Context, parameters: list[click.Parameter]) -> Iterator[str]:
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    if records := [record for option in options if (record := option.get_help_record(context))]:
        yield from ("| option | meaning |", "| --- | --- |")
        for flags, meaning in records:
            cells = f"`{flags}`", _markdown(" ".join(meaning.split()))
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield ""


def _markdown(text: str) -> str:
    return _LITERAL.sub(lambda match: f"`{match[0].strip('`')}`", text)
