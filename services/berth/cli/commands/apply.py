"""`berth apply`: put a config in force."""

import asyncio
import uuid
from contextlib import suppress

import click

from berth.cli.options.common import json_option, pool_options
from berth.cli.options.config_files import read_config
from berth.cli.rendering.config_changes import compare
from berth.cli.rendering.terminal import note, print_json, say
from berth.client.decisions.watching import pool_name
from berth.client.producing.producer import producer_for
from berth.client.queries.interface import Queries, open_queries
from berth.client.target import Target
from berth.importers.configs.files import ConfigFileError
from berth.log import Bus
from berth.model.config import Config
from berth.model.decisions import ConfigAccepted, ConfigRejected
from berth.model.errors import BerthError, NotFound
from berth.model.events import ConfigApplied
from berth.model.listings import ConfigInForce
from berth.model.quantity import NO_RESOURCES
from berth.model.text import counted

# Seconds. Where no scheduler has ever decided anything, one is unlikely to answer now.
_PATIENCE = 10
_PATIENCE_IN_A_NEW_POOL = 4
_PATIENCE_FOR_WARNINGS = 5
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
@pool_options
def apply(
    files: tuple[str, ...],
    dry_run: bool,
    if_revision: int | None,
    no_wait: bool,
    timeout: float | None,
    as_json: bool,
    target: Target,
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
    if dry_run or no_wait:
        asyncio.run(_warn_if_reachable(target, config))
    if dry_run:
        print_json([event])
        return

    event.request_id = uuid.uuid4().hex
    if no_wait:
        asyncio.run(_publish(target, event))
        note("The config is published. `berth config get` shows when it is in force.")
    else:
        asyncio.run(_apply(target, event, timeout, as_json))


async def _publish(target: Target, event: ConfigApplied) -> None:
    async with producer_for(target) as producer:
        await producer.apply(event, 0)


async def _apply(
    target: Target, event: ConfigApplied, timeout: float | None, as_json: bool
) -> None:
    async with producer_for(target) as producer, open_queries(target) as queries:
        before = await queries.config()
        warnings = await _work_left_behind(queries, before.config, event.config)
        patience = _PATIENCE if await producer.decisions_end() else _PATIENCE_IN_A_NEW_POOL
        answer = await producer.apply(event, timeout or patience)
        if answer is None:
            pool = await pool_name(target)
            _report_silence(pool, before.revision, event.if_revision, is_failure=bool(timeout))
        elif as_json:
            print_json([answer])
        elif isinstance(answer, ConfigAccepted):
            _describe(before, answer)
    if isinstance(answer, ConfigRejected):
        raise BerthError(f"The scheduler rejected the config: {answer.message}\nNothing changed.")
    for warning in warnings:
        note(f"Warning: {warning}")


def _report_silence(pool: str, revision: int, if_revision: int | None, *, is_failure: bool) -> None:
    silence = f"The config is published, but no scheduler of the pool {pool} has answered."
    if if_revision not in (None, revision):
        raise BerthError(f"{silence} Expect it to be rejected: the pool is at revision {revision}.")
    silence += " It takes effect when one starts: run `berth scheduler` or `berth up`."
    if is_failure:
        raise BerthError(silence)
    note(silence)


def _describe(before: ConfigInForce, answer: ConfigAccepted) -> None:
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


async def _warn_if_reachable(target: Target, config: Config) -> None:
    """A dry run needs no pool, and publishing needs no right to read one."""
    if isinstance(target, Bus) and target.is_missing():
        return
    try:
        async with asyncio.timeout(_PATIENCE_FOR_WARNINGS), open_queries(target) as queries:
            warnings = await _work_left_behind(queries, (await queries.config()).config, config)
    except (BerthError, TimeoutError):
        note("The pool could not be read, so the config is not checked against its work.")
        return
    for warning in warnings:
        note(f"Warning: {warning}")


async def _work_left_behind(queries: Queries, old: Config | None, new: Config) -> list[str]:
    """Work stays with the queue and the flavor that admitted it, whatever they are called now."""
    warnings = []
    for name, queue in old.queues.items() if old else ():
        kept = new.queues.get(name)
        dropped = {quota.flavor for quota in queue.quotas}
        if kept and not (dropped := dropped - {quota.flavor for quota in kept.quotas}):
            continue
        with suppress(NotFound):
            if (status := await queries.queue(name)).queue != name:
                continue
            if kept is None and (left := status.pending + status.admitted):
                warnings.append(
                    f"the removed queue {name} still has {counted(left, 'workload')}. "
                    "It admits nothing more: cancel those that wait, or put the queue back."
                )
            warnings += [
                f"the queue {name} no longer lists the flavor {flavor}, of which its work holds "
                f"{held}. That counts against no other flavor's quota, so if the flavor was "
                "renamed, the same machines are given out twice until that work ends. "
                f"Keep the name, or set the queue's stopPolicy to Hold until then."
                for flavor in sorted(dropped)
                if kept and any((held := status.usage.get(flavor, NO_RESOURCES)).values())
            ]
    return warnings
