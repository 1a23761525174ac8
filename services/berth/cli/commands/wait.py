import asyncio
from functools import partial

import click

from berth.cli.commands.shared.pool import require_pool
from berth.cli.commands.shared.submitting import OnResult, exit_as, with_exit_code
from berth.cli.options.common import json_option, pool_options, tenant_option
from berth.cli.rendering.terminal import note
from berth.client.decisions.watching import pool_name
from berth.client.producing.producer import producer_for
from berth.client.producing.submissions import full_id
from berth.client.target import Target
from berth.model.errors import BerthError
from berth.model.text import first_few


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Give up after this long, with exit status 1. The work goes on.",
)
@tenant_option
@json_option
@pool_options
def wait(
    target: Target, tenant: str | None, ids: tuple[str, ...], timeout: float | None, as_json: bool
) -> None:
    """Wait until workloads or arrays have ended, and exit with the highest of their statuses.

    A rejection, a cancel or a final eviction gives 1. It also answers for work that ended earlier.
    An unknown id gets a warning and is waited for, as the scheduler may not have read it yet.
    """
    require_pool(target)
    full_ids = [full_id(id, tenant) for id in dict.fromkeys(ids)]
    exit_as(partial(_wait, target, full_ids, timeout), as_json)


async def _wait(target: Target, ids: list[str], timeout: float | None, report: OnResult) -> None:
    async with producer_for(target) as producer:
        try:
            async with asyncio.timeout(timeout):
                if unknown := await producer.tracker.unknown(ids):
                    pool = await pool_name(target)
                    note(f"Warning: the pool {pool} knows no {first_few(unknown)} so far.")
                async for result in producer.tracker.each_result(ids):
                    report(await with_exit_code(producer, result))
        except TimeoutError:
            raise BerthError(f"stopped waiting after {timeout:g} s. The work goes on.") from None
