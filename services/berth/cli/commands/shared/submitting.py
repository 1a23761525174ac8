"""Sending one submission and waiting for work, for `submit`, `retry` and `wait`."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from msgspec.structs import replace

from berth.cli.commands.shared.answers import warn_of_new_pool, warn_of_silence
from berth.cli.rendering.terminal import note, print_json
from berth.client.producing.producer import BaseProducer
from berth.client.producing.requests import Refused, Request, refusals
from berth.client.producing.tracker import is_rejection
from berth.client.target import Target
from berth.client.values import NotAdmitted, Result
from berth.log.base import LogUnavailable
from berth.model import replies
from berth.model.indexes import task_id
from berth.model.text import first_few

OnResult = Callable[[Result], None]

_ADMISSION_SECONDS = 10


async def send(
    target: Target,
    producer: BaseProducer,
    request: Request,
    *,
    will_wait: bool,
    by_tasks: bool = False,
) -> str | None:
    """Warn of what may disappoint, raise if the id is another's, and return why it was rejected.

    `by_tasks` is for a caller that prints only the ids of an array's tasks.
    """
    receipts = await (producer.submit_tasks(request) if by_tasks else producer.submit([request]))
    refused = refusals(receipts)
    repeats = [r for r in receipts if r.answer and r.answer.result is replies.Result.REPEATED]
    receipt = next((each for each in receipts if each.id in refused), (repeats or receipts)[0])
    if receipt.answer is None:
        reception = await producer.reception(receipt)
        if isinstance(reception, Result):
            return reception.message
    if (answer := receipt.answer) is None:
        if reception and receipt.is_readable:
            note(
                "Warning: it is queued, but the scheduler gave no answer. If that is Berth 0.1, it "
                "ignores dependencies, gates and start times."
            )
        elif not (will_wait and await producer.decisions_end() == 0):  # It may only be starting.
            await warn_of_silence(target, producer, request, receipt)
    elif answer.result is replies.Result.REFUSED:
        if not is_rejection(answer):
            raise Refused(refused)
        return answer.message
    elif answer.result is replies.Result.REPEATED:
        note(
            f"Warning: the pool already has {first_few(each.id for each in repeats)}, and "
            "ignores a repeat. To run the work again, give another --id."
        )
    elif answer.warning:
        note(f"Warning: {answer.message}.")
    return None


async def remark_on_delay(target: Target, producer: BaseProducer, id: str) -> None:
    try:
        async with asyncio.timeout(_ADMISSION_SECONDS):
            await producer.tracker.admission(id)
    except TimeoutError:
        with suppress(LogUnavailable):  # The wait goes on through an outage, and has said so.
            if await producer.decisions_end() == 0:
                await warn_of_new_pool(target)
            else:
                note(f"Not admitted yet. `berth why {id}` says what it waits for.")
    except NotAdmitted:
        pass


async def with_exit_code(producer: BaseProducer, result: Result) -> Result:
    """An array gets the highest exit code of its tasks."""
    if not result.unsuccessful:
        return result
    tasks = producer.tracker.each_result([task_id(result.id, n) for n in result.unsuccessful])
    codes = {task.exit_code async for task in tasks}
    return replace(result, exit_code=max(filter(None, codes), default=None))


def exit_as(wait: Callable[[OnResult], Coroutine[Any, Any, None]], as_json: bool) -> NoReturn:
    """Name the failures among the results that `wait` reports, and exit with the highest status."""
    statuses = {0}

    def report(result: Result) -> None:
        if as_json:
            print_json([result])
        if not result.succeeded:
            note(f"berth: {result}")
            statuses.add(_exit_status(result.exit_code))

    try:
        asyncio.run(wait(report))
    except KeyboardInterrupt:
        note("Stopped waiting. The work goes on, unless you `berth cancel` it.")
        raise
    sys.exit(max(statuses))


def _exit_status(code: int | None) -> int:
    """A downstream system may report any integer, and a process can exit with only some."""
    return code if code and 0 < code < 256 else 1
