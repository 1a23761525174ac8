"""Finds transactions that the coordinator has ended, but that a partition still holds open.

Kafka 4.4 can lose a transaction's markers when a lone broker is killed as it writes them. Fencing
does not close such a transaction. It stays invisible until the next one of the same id ends, and
then shares that one's fate. A new leader would recover without it, decide again, and publish both.
"""

import asyncio
from functools import partial
from typing import Any

from berth.log.base import LogError, Partition, Positions
from berth.log.kafka.cluster import TRANSACTION, Cluster
from berth.log.kafka.internals import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)
from berth.log.kafka.producer import TRANSACTION_TIMEOUT_MS
from berth.model import topics

_COMMITTED = ("PrepareCommit", "CompleteCommit")
# Fencing aborts one that is still going on.
_ABORTED = ("Ongoing", "PrepareEpochFence", "PrepareAbort", "CompleteAbort")
_SECOND_LOOK_SECONDS = 0.2


async def last_was_committed(cluster: Cluster, transactional_id: str) -> bool | None:
    """How the id's last transaction ends, if that is known. Ask before fencing erases it."""
    doing = f"use the transactional id {transactional_id}"
    state = await cluster.retry(partial(cluster.transaction_state, transactional_id, doing))
    return None if state not in _COMMITTED + _ABORTED else state in _COMMITTED


async def find_hanging(cluster: Cluster, written_to: Positions) -> list[Partition]:
    """Given their uncommitted ends after fencing, the partitions with an open transaction."""
    partitions = list(written_to)
    for pause in (0, _SECOND_LOOK_SECONDS):
        await asyncio.sleep(pause)
        stable = await cluster.ends(partitions)
        partitions = [each for each in partitions if stable[each] < written_to[each]]
        if not partitions:
            break
    return partitions


async def end_hanging(
    cluster: Cluster, transactional_id: str, partitions: list[Partition], commit: bool
) -> None:
    """An empty transaction's markers also end what an earlier writer left open.

    aiokafka's producer sends no empty transaction. This one fences it, so start another after it.
    """
    doing = "end a hanging transaction"

    async def ask(request: Any) -> Any:
        async def attempt() -> Any:
            coordinator = await cluster.coordinator(TRANSACTION, transactional_id, doing)
            response = await cluster.send(coordinator, request)
            cluster.check(getattr(response, "error_code", 0), doing)
            for _, answers in getattr(response, "errors", ()):
                for _, error in answers:
                    cluster.check(error, doing)
            return response

        return await cluster.retry(attempt)

    given = await ask(InitProducerIdRequest(transactional_id, TRANSACTION_TIMEOUT_MS))
    writer = transactional_id, given.producer_id, given.producer_epoch
    numbers: dict[str, list[int]] = {}
    for topic, number in partitions:
        numbers.setdefault(cluster.full_name(topic), []).append(number)
    await ask(AddPartitionsToTxnRequest(*writer, list(numbers.items())))
    await ask(EndTxnRequest(*writer, commit))


def surely_ours(hanging: list[Partition]) -> list[Partition]:
    """Other services write `invalid` too, so what is open there may be theirs."""
    return [partition for partition in hanging if partition[0] != topics.INVALID]


def refuse_to_guess(cluster: Cluster, hanging: list[Partition]) -> None:
    if names := [f"{cluster.full_name(topic)}-{n}" for topic, n in surely_ours(hanging)]:
        raise LogError(
            f"A transaction hangs on {', '.join(names)}, and Kafka no longer knows how it ended. "
            "Find it with `kafka-transactions.sh find-hanging`, and abort it on every partition."
        )
