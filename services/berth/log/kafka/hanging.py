"""Finds transactions that the coordinator has ended, but that a partition still holds open.

Kafka 4.4 can lose a transaction's markers when a lone broker is killed as it writes them. Fencing
does not close such a transaction. It stays invisible until the next one of the same id ends, and
then shares that one's fate. A new leader would recover without it, decide again, and publish both.
"""

import asyncio
from functools import partial
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Int64, Schema

from berth.log.base import LogError, Partition
from berth.log.kafka.cluster import TRANSACTION, Cluster
from berth.model import topics

_DESCRIBE_TRANSACTIONS = 65
_UNKNOWN_ID = 105
_TEXT = CompactString("utf-8")
_COMMITTED = ("PrepareCommit", "CompleteCommit")
# Fencing aborts one that is still going on.
_ABORTED = ("Ongoing", "PrepareEpochFence", "PrepareAbort", "CompleteAbort")
_SECOND_LOOK_SECONDS = 0.2


class _Description(Response):  # type: ignore[misc]
    API_KEY = _DESCRIBE_TRANSACTIONS
    API_VERSION = 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "states",
            CompactArray(
                ("error_code", Int16),
                ("transactional_id", _TEXT),
                ("state", _TEXT),
                ("timeout_ms", Int32),
                ("start_time_ms", Int64),
                ("producer_id", Int64),
                ("producer_epoch", Int16),
                (
                    "topics",
                    CompactArray(
                        ("topic", _TEXT), ("partitions", CompactArray(Int32)), tagged_fields=()
                    ),
                ),
                tagged_fields=(),
            ),
        ),
        tagged_fields=(),
    )


class _DescribeV0(RequestStruct):  # type: ignore[misc]
    API_KEY = _DESCRIBE_TRANSACTIONS
    API_VERSION = 0
    RESPONSE_TYPE = _Description
    SCHEMA = Schema(("transactional_ids", CompactArray(_TEXT)), tagged_fields=())


class _Describe(Request[_DescribeV0]):  # type: ignore[misc]
    """Kafka has had this request since 3.0, but aiokafka lacks it."""

    API_KEY = _DESCRIBE_TRANSACTIONS

    def __init__(self, transactional_id: str) -> None:
        self._id = transactional_id

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([self._id])


async def last_was_committed(cluster: Cluster, seat: str) -> bool | None:
    """How the seat's last transaction ends, if that is known. Ask before fencing erases it."""
    doing = f"use the transactional id {seat}"

    async def ask() -> str:
        coordinator = await cluster.coordinator(TRANSACTION, seat, doing)
        if not await cluster.channel.supports(coordinator, _DESCRIBE_TRANSACTIONS):
            return ""
        ((error, _, state, *_),) = (await cluster.channel.send(coordinator, _Describe(seat))).states
        cluster.check(0 if error == _UNKNOWN_ID else error, doing)
        return str(state)

    state = await cluster.patiently(ask)
    return None if state not in _COMMITTED + _ABORTED else state in _COMMITTED


async def find_hanging(cluster: Cluster, written: list[str]) -> list[Partition]:
    """After fencing, the partitions of these topics that still have an open transaction."""
    found = await cluster.patiently(partial(cluster.describe, written))
    partitions = [
        (topic, n) for topic, info in found.items() if not info.error for n in info.leaders
    ]
    written_to = await cluster.uncommitted_ends(partitions)
    for pause in (0, _SECOND_LOOK_SECONDS):
        await asyncio.sleep(pause)
        stable = await cluster.ends(partitions)
        partitions = [each for each in partitions if stable[each] < written_to[each]]
        if not partitions:
            break
    return partitions


def surely_ours(hanging: list[Partition]) -> list[Partition]:
    """Other services write `invalid` too, so what is open there may be theirs."""
    return [partition for partition in hanging if partition[0] != topics.INVALID]


def refuse_to_guess(cluster: Cluster, hanging: list[Partition]) -> None:
    if names := [f"{cluster.full_name(topic)}-{n}" for topic, n in surely_ours(hanging)]:
        raise LogError(
            f"A transaction hangs on {', '.join(names)}, and Kafka no longer knows how it ended. "
            "Find it with `kafka-transactions.sh find-hanging`, and abort it on every partition."
        )
