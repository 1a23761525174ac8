"""Asking the scheduler from a command, and telling the user what it said."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from berth.cli.rendering.terminal import note, print_json, say
from berth.client.decisions.watching import pool_name
from berth.client.producing.producer import BaseProducer, producer_for
from berth.client.producing.requests import Receipt, Request
from berth.client.target import Target
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.replies import Answered, Cause, Result

_SHOWN = 10
# So that the memory of a command that cancels a whole queue does not grow with the queue.
_BATCH = 5000


class _FirstFew(dict[str, Answered]):
    """The answers that are shown, by id, and how many more there were."""

    more = 0

    def add(self, id: str, answer: Answered) -> None:
        if len(self) < _SHOWN:
            self[id] = answer
        else:
            self.more += 1


def ask(
    target: Target, requests: Iterable[Request], take: Callable[[Receipt], None]
) -> BerthError | None:
    """Send, give any warnings, and pass to `take` what was not refused.

    The error is to be raised once the results are printed.
    """

    async def run() -> BerthError | None:
        refused, warned, unsent = _FirstFew(), _FirstFew(), iter(requests)
        unanswered: tuple[Request, Receipt] | None = None
        async with producer_for(target) as producer:
            while batch := list(islice(unsent, _BATCH)):
                for request, receipt in zip(batch, await producer.ask(batch), strict=True):
                    if (answer := receipt.answer) is None:
                        unanswered = unanswered or (request, receipt)
                    elif answer.result is Result.REFUSED:
                        refused.add(receipt.id, answer)
                        continue
                    elif answer.warning:
                        warned.add(receipt.id, answer)
                    take(receipt)
            if unanswered:
                await warn_of_silence(target, producer, *unanswered)
        for line in await _lines(target, warned):
            note(f"Warning: {line}")
        return BerthError("\n".join(await _lines(target, refused))) if refused else None

    return asyncio.run(run())


def ask_and_print(
    target: Target, requests: Iterable[Request], as_json: bool, **fields: object
) -> None:
    """Print the id of each request that was not refused, and fail if any was."""
    ids: list[str] = []
    repeats = _FirstFew()

    def take(receipt: Receipt) -> None:
        ids.append(receipt.id)
        if (answer := receipt.answer) and answer.result is Result.REPEATED and not answer.warning:
            repeats.add(receipt.id, answer)

    error = ask(target, requests, take)
    for answer in repeats.values():
        note(f"{answer.message}.")
    print_ids(ids, as_json, **fields)
    if error:
        raise error


def print_ids(ids: Iterable[str], as_json: bool, **fields: object) -> None:
    if as_json:
        print_json({"id": id, **fields} for id in ids)
    else:
        for id in ids:
            say(id)


async def warn_of_silence(
    target: Target, producer: BaseProducer, request: Request, receipt: Receipt
) -> None:
    pool = await pool_name(target)
    if not receipt.is_readable:
        topic = topics.replies_topic(topics.tenant_of(request.topic))
        note(
            f"Warning: it was sent, but you may not read the answer on {pool}.{topic}, so it "
            "may have been refused. `berth init` gives the right to the roles that need it."
        )
    elif await producer.decisions_end() == 0:
        await warn_of_new_pool(target)
    else:
        note(
            f"Warning: no scheduler of the pool {pool} has answered yet. The request is kept "
            "until one reads it. Is `berth scheduler` or `berth up` running"
            + ("?" if receipt.is_expected else ", in version 0.2 or later?")
        )


async def warn_of_new_pool(target: Target) -> None:
    note(
        f"Warning: the pool {await pool_name(target)} at {target.address} has decided nothing "
        "so far. The work waits for a scheduler with a config, such as `berth up --run`."
    )


async def _lines(target: Target, answers: _FirstFew) -> list[str]:
    causes = {name: answer.reason or answer.warning for name, answer in answers.items()}
    ids = [name for name, cause in causes.items() if cause is Cause.UNKNOWN_ID]
    nodes = [name for name, cause in causes.items() if cause is Cause.UNKNOWN_NODE]
    hints: dict[str, str] = {}
    if ids or nodes:  # Only a slip pays for a look at the pool.
        from berth.client.queries.interface import open_queries

        with suppress(BerthError):  # A producer need not have the right to read the state.
            async with open_queries(target) as queries:
                hints = await queries.hints(ids, nodes)
    lines = [
        f"{answer.message}. {hints.get(name, '')}".rstrip() for name, answer in answers.items()
    ]
    return lines + [f"and {answers.more:,} more."] * bool(answers.more)
