"""`berth cordon`: close, drain, reopen or remove nodes, now or at a planned time."""

import click

from berth.cli.commands.shared.answers import ask
from berth.cli.options.common import pool_options
from berth.cli.options.times import TIME_FORMS, future_time, time_limit
from berth.cli.options.values import checked
from berth.cli.rendering.terminal import say
from berth.client.producing.changes import cordoning, removal
from berth.client.producing.requests import Receipt
from berth.client.target import Target
from berth.model.errors import BerthError
from berth.model.limits import to_millis
from berth.runtime.clock import wall_clock


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NODE...")
@click.option("--drain", is_flag=True, help="Also evict its work, which is then requeued.")
@click.option("--undo", is_flag=True, help="Reopen it, and drop any planned maintenance.")
@click.option(
    "--remove", is_flag=True, help="Evict its work and forget it, until it reports again."
)
@click.option(
    "--from",
    "start",
    metavar="TIME",
    callback=checked(future_time),
    help=f"Drain it then. Until then it takes only work that ends in time. {TIME_FORMS}",
)
@click.option(
    "--for",
    "seconds",
    metavar="DURATION",
    callback=checked(time_limit),
    help="Reopen it after this long: 4h, 1h30m. A bare number is minutes.",
)
@click.option(
    "--until", "end", metavar="TIME", callback=checked(future_time), help="Reopen it then."
)
@click.option("--reason", metavar="TEXT", help="For `berth nodes` to show.")
@pool_options
def cordon(
    names: tuple[str, ...],
    drain: bool,
    undo: bool,
    remove: bool,
    start: int | None,
    seconds: float | None,
    end: int | None,
    reason: str | None,
    target: Target,
) -> None:
    """Close nodes to new work, now or for planned maintenance. It outlasts the node's restart.

    \b
      berth cordon gpu-02 --drain
      berth cordon gpu-02 --from 22:00 --for 4h --reason firmware
    """
    if drain + undo + remove > 1:
        raise click.UsageError("Give only one of --drain, --undo and --remove.")
    if (undo or remove) and (start, seconds, end, reason) != (None,) * 4:
        raise click.UsageError("--undo and --remove take no times and no reason.")
    if seconds is not None:
        if end is not None:
            raise click.UsageError("Give --for or --until, not both.")
        end = (wall_clock() if start is None else start) + to_millis(seconds)
    if end is not None and end <= (start or 0):
        raise click.UsageError("--until must be later than --from.")
    try:
        requests = [
            removal(name)
            if remove
            else cordoning(
                name, cordoned=not undo, drain=drain, start=start, end=end, reason=reason
            )
            for name in dict.fromkeys(names)
        ]
    except BerthError as error:
        raise click.UsageError(str(error)) from None

    receipts: list[Receipt] = []
    refusal = ask(target, requests, receipts.append)
    verb = "remove" if remove else "reopen" if undo else "drain" if drain else "cordon"
    for receipt in receipts:
        if receipt.answer is None or receipt.answer.warning:
            say(f"Asked the scheduler to {verb} {receipt.id}.")
        else:
            say(f"{receipt.answer.message}.")
    if refusal:
        raise refusal
