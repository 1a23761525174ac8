"""Asking the scheduler from a command, and telling the user what it said."""

import asyncio
from collections.abc import Mapping, Sequence

from berth.cli.terminal import note, print_json, say
from berth.client.producer import Producer
from berth.client.requests import Receipt, Request, refusals, warnings
from berth.log import Bus
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.replies import Answered, Cause, Result

_SHOWN = 10


def ask(bus: Bus, requests: Sequence[Request]) -> tuple[list[Receipt], BerthError | None]:
    """Send, and give any warnings. The error is to be raised once the results are printed."""

    async def run() -> tuple[list[Receipt], BerthError | None]:
        async with bus.open() as log, Producer(log) as producer:
            receipts = await producer.ask(requests)
            if unanswered := [receipt for receipt in receipts if receipt.answer is None]:
                await warn_of_silence(bus, producer, requests[0], unanswered[0])
            for line in await _lines(producer, warnings(receipts)):
                note(f"Warning: {line}")
            refused = await _lines(producer, refusals(receipts))
            return receipts, BerthError("\n".join(refused)) if refused else None

    return asyncio.run(run())


def ask_and_print(bus: Bus, requests: Sequence[Request], as_json: bool, **fields: object) -> None:
    """Print the id of each request that was not refused, and fail if any was."""
    receipts, error = ask(bus, requests)
    answers = [receipt.answer for receipt in receipts if receipt.answer]
    for answer in [a for a in answers if a.result is Result.REPEATED and not a.warning][:_SHOWN]:
        note(f"{answer.message}.")
    refused = refusals(receipts)
    print_ids([receipt.id for receipt in receipts if receipt.id not in refused], as_json, **fields)
    if error:
        raise error


def print_ids(ids: Sequence[str], as_json: bool, **fields: object) -> None:
    if as_json:
        print_json({"id": id, **fields} for id in ids)
    else:
        for id in ids:
            say(id)


async def warn_of_silence(bus: Bus, producer: Producer, request: Request, receipt: Receipt) -> None:
    if not receipt.is_readable:
        topic = topics.replies_topic(topics.tenant_of(request.topic))
        note(
            f"Warning: it was sent, but you may not read the answer on {bus.pool}.{topic}, so it "
            "may have been refused. `berth init` gives the right to the roles that need it."
        )
    elif await producer.decisions_end() == 0:
        warn_of_new_pool(bus)
    else:
        note(
            f"Warning: no scheduler of the pool {bus.pool} has answered yet. The request is kept "
            "until one reads it. Is `berth scheduler` or `berth up` running"
            + ("?" if receipt.is_expected else ", in version 0.2 or later?")
        )


def warn_of_new_pool(bus: Bus) -> None:
    note(
        f"Warning: the pool {bus.pool} at {bus.address} has decided nothing so far. The work "
        "waits for a scheduler with a config, such as `berth up --run`."
    )


async def _lines(producer: Producer, answers: Mapping[str, Answered]) -> list[str]:
    shown = dict(list(answers.items())[:_SHOWN])
    causes = {name: answer.reason or answer.warning for name, answer in shown.items()}
    ids = [name for name, cause in causes.items() if cause is Cause.UNKNOWN_ID]
    nodes = [name for name, cause in causes.items() if cause is Cause.UNKNOWN_NODE]
    hints: dict[str, str] = {}
    if ids or nodes:  # Only a slip pays for a look at the pool.
        from berth.cli.lookup import corrections

        hints = await corrections(producer.log, ids, nodes)
    lines = [f"{answer.message}.{hints.get(name, '')}" for name, answer in shown.items()]
    return lines + [f"and {len(answers) - _SHOWN:,} more."] * (len(answers) > _SHOWN)
