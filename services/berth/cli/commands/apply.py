"""`berth apply`: put a config in force."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

import click

from berth.cli.config_files import read_config
from berth.cli.config_text import compare
from berth.cli.options import bus_options, json_option
from berth.cli.terminal import note, print_json, say
from berth.client.decisions import decisions_span, follow_records, read_decision
from berth.importers.config_files import ConfigFileError
from berth.log import Bus
from berth.log.base import Log
from berth.model import topics
from berth.model.decisions import ConfigAccepted, ConfigRejected
from berth.model.errors import BerthError
from berth.model.events import ConfigApplied
from berth.model.text import counted
from berth.wire.codec import encode

if TYPE_CHECKING:
    from berth.engine import Engine

# Seconds. Where no scheduler has ever decided anything, one is unlikely to answer now.
_PATIENCE = 10
_PATIENCE_IN_A_NEW_POOL = 4
_CHANGES_SHOWN = 50


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--dry-run", is_flag=True, help="Only check, and print the config.applied event.")
@click.option(
    "--if-revision",
    type=click.IntRange(0, (1 << 63) - 1),
    metavar="N",
    help="Apply only on top of this revision. A pool with no config is at 0.",
)
@click.option("--no-wait", is_flag=True, help="Do not wait for the scheduler's answer.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Wait this long for the answer, and exit 1 if none comes.",
)
@json_option
@bus_options
def apply(
    files: tuple[str, ...],
    dry_run: bool,
    if_revision: int | None,
    no_wait: bool,
    timeout: float | None,
    as_json: bool,
    bus: Bus,
) -> None:
    """Put a config in force, in place of the whole previous one, and say what changed.

    Each FILE is Berth's YAML or JSON, Kueue manifests, a folder of them, or - for standard input.
    If anything is wrong, all of it is listed and nothing is applied. If no scheduler answers within
    a few seconds, the config stays published and takes effect when one starts.
    """
    try:
        config = read_config(files)
    except ConfigFileError as error:
        raise BerthError(f"{error}\nNothing was applied.") from None
    event = ConfigApplied(config, if_revision)
    if dry_run:
        print_json([event])
        return

    event.request_id = uuid.uuid4().hex
    if no_wait:
        asyncio.run(_publish(bus, event))
        note("The config is published. `berth config get` shows when it is in force.")
        return
    before, answer = asyncio.run(_ask(bus, event, timeout))
    if answer is None:
        _report_silence(bus, before.revision, if_revision, is_failure=timeout is not None)
    elif as_json:
        print_json([answer])
    elif isinstance(answer, ConfigAccepted):
        _describe(before, answer)
    if isinstance(answer, ConfigRejected):
        raise BerthError(f"The scheduler rejected the config: {answer.message}\nNothing changed.")


def _report_silence(bus: Bus, revision: int, if_revision: int | None, *, is_failure: bool) -> None:
    silence = f"The config is published, but no scheduler of the pool {bus.pool} has answered."
    if if_revision not in (None, revision):
        raise BerthError(f"{silence} Expect it to be rejected: the pool is at revision {revision}.")
    silence += " It takes effect when one starts: run `berth scheduler` or `berth up`."
    if is_failure:
        raise BerthError(silence)
    note(silence)


async def _publish(bus: Bus, event: ConfigApplied) -> None:
    async with bus.open() as log:
        await log.publish({topics.CONFIG: [(None, encode(event))]})


async def _ask(
    bus: Bus, event: ConfigApplied, timeout: float | None
) -> tuple["Engine", ConfigAccepted | ConfigRejected | None]:
    from berth.store import load_engine

    async with bus.open() as log:
        before = await load_engine(log)
        end = (await decisions_span(log)).end
        await log.publish({topics.CONFIG: [(None, encode(event))]})
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout or (_PATIENCE if end else _PATIENCE_IN_A_NEW_POOL)):
                return before, await _answer(log, end, event.request_id)
        return before, None


async def _answer(log: Log, offset: int, request_id: str | None) -> ConfigAccepted | ConfigRejected:
    async with aclosing(follow_records(log, offset)) as batches:
        while True:
            for record in await anext(batches):
                answer = read_decision(record) if record.key is None else None
                if (
                    isinstance(answer, ConfigAccepted | ConfigRejected)
                    and answer.request_id == request_id
                ):
                    return answer


def _describe(before: "Engine", answer: ConfigAccepted) -> None:
    queues = answer.config.queues
    headline = f"Revision {answer.revision} is in force, with {counted(len(queues), 'queue')}."
    if before.config is None:
        say(headline)
        return
    changes = compare(before.config, answer.config)
    found = counted(len(changes), "change") if changes else "No change"
    say(f"{headline} {found} from revision {before.revision}{':' if changes else '.'}")
    for change in changes[:_CHANGES_SHOWN]:
        say(f"  {change}")
    if len(changes) > _CHANGES_SHOWN:
        say(f"  `berth config diff --revision {before.revision} FILE...` lists them all.")
    for name in before.config.queues:
        status = None if name in queues else before.view.queue(name)
        if status and (left := status.pending + status.admitted):
            note(
                f"Warning: the removed queue {name} still has {counted(left, 'workload')}. "
                "It admits nothing more: cancel those that wait, or put the queue back."
            )
