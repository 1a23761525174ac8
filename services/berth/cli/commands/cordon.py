"""`berth cordon`: close, drain, reopen or remove nodes."""

import asyncio

import click

from berth.cli.options import bus_options
from berth.cli.pool import load_pool, suggest
from berth.cli.terminal import note, say
from berth.engine import Engine
from berth.log import Bus
from berth.log.base import Message
from berth.model import topics
from berth.model.events import NodeCordoned, NodeRemoved
from berth.model.text import counted
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NODE...")
@click.option("--drain", is_flag=True, help="Also evict its work, which is then requeued.")
@click.option("--undo", is_flag=True, help="Reopen it.")
@click.option(
    "--remove", is_flag=True, help="Evict its work and forget it, until it reports again."
)
@bus_options
def cordon(names: tuple[str, ...], drain: bool, undo: bool, remove: bool, bus: Bus) -> None:
    """Close nodes to new work. A cordon outlasts the node's restart."""
    if drain + undo + remove > 1:
        raise click.UsageError("Give only one of --drain, --undo and --remove.")
    messages: list[Message] = []
    for name in names:
        try:
            data = encode(NodeRemoved(name) if remove else NodeCordoned(name, not undo, drain))
            decode_event(data)
        except (InvalidEvent, UnicodeError) as error:
            raise click.BadParameter(str(error), param_hint="NODE") from None
        messages.append((name.encode(), data))

    engine = asyncio.run(_send(bus, messages))
    known = {status.node: status for status in engine.view.nodes()}
    verb = "remove" if remove else "reopen" if undo else "drain" if drain else "cordon"
    for name in names:
        work = ""
        if name not in known:
            note(f"Warning: the pool {bus.pool} has no node {name} so far.{suggest(name, known)}")
        elif known[name].workloads and not undo:
            fate = "will be evicted" if drain or remove else "may finish there"
            work = f" Its {counted(len(known[name].workloads), 'workload')} {fate}."
        say(f"Asked the scheduler to {verb} {name}.{work}")
    if engine.config and engine.config.settings.placement == "None":
        note("Warning: settings.placement is None, so Berth does not choose nodes.")


async def _send(bus: Bus, messages: list[Message]) -> Engine:
    """Returns the pool as it was before."""
    async with bus.open() as log:
        engine = await load_pool(log)
        await log.publish({topics.CONFIG: messages})
        return engine
