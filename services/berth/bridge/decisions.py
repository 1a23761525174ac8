"""From the bus to nodes: each decision that touches a node, at least once and in order."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing

import msgspec

from berth.bridge.metrics import BridgeMetrics
from berth.bridge.publisher import Publisher
from berth.client.decisions.reading import decisions_span, follow_records, read_decision
from berth.client.execution.admissions import nodes_of
from berth.log.base import Log
from berth.model.decisions import Admitted, AnyDecision, Evicted, Finished, Output, Requeued
from berth.model.limits import FORMAT_VERSION, Count
from berth.model.topics import DECISIONS
from berth.mqtt.connection import Connection
from berth.mqtt.topics import Topics, fits_a_level
from berth.wire.codec import UNREADABLE, encode

# While no decision touches a node, the position is saved only this often.
_SAVE_EVERY_SECONDS = 10


class Position(Output, tag="bridge.position"):
    """The next offset of the decisions topic. The broker retains it, so a bridge has no disk."""

    offset: Count
    # The client id of the session that holds nodes' messages. Berth 0.1 does not say it.
    session: str | None = None
    topic_ids: dict[str, str] = {}


class DecisionFeed:
    """Lasts across connections, so that it also outlasts a broker that restarts empty."""

    def __init__(self, log: Log, metrics: BridgeMetrics, session: str) -> None:
        self._session = session
        self._log = log
        self._topics = Topics(log.pool)
        self._metrics = metrics
        self._position: Position | None = None

    async def locate(self, connection: Connection, saved: Position | None) -> None:
        """Go on from the last position. A pool's first bridge starts at the present."""
        ids, span = await self._log.topic_ids([DECISIONS]), await decisions_span(self._log)
        offset = span.end
        if last := self._position or saved:
            is_remade = last.topic_ids and last.topic_ids != ids
            offset = span.start if is_remade else min(max(last.offset, span.start), span.end)
        self._position = Position(offset, self._session, ids)
        await self._save(connection)

    async def forward(self, connection: Connection, publisher: Publisher) -> None:
        loop, position = asyncio.get_running_loop(), self._position
        assert position, "locate comes first"
        saved_at, ids = loop.time(), dict(position.topic_ids)
        async with aclosing(follow_records(self._log, position.offset, ids)) as stream:
            async for records in stream:
                touched = [
                    (node, record.value)
                    for record in records
                    for node in _nodes_touched(read_decision(record))
                ]
                messages = [
                    (self._topics.of(node, "decisions"), decision)
                    for node, decision in touched
                    if decision and fits_a_level(node)
                ]
                await publisher.send(messages)
                self._metrics.count("to_mqtt", "dropped", len(touched) - len(messages))
                position.offset, position.topic_ids = records[-1].offset + 1, dict(ids)
                if messages or loop.time() - saved_at > _SAVE_EVERY_SECONDS:
                    await self._save(connection)
                    saved_at = loop.time()

    async def _save(self, connection: Connection) -> None:
        await connection.publish([(self._topics.position, encode(self._position))], retain=True)


def read_position(saved: bytes | None) -> Position | None:
    try:
        position = msgspec.json.decode(saved or b"", type=Position)
    except UNREADABLE:
        return None
    return position if position.v == FORMAT_VERSION else None


def _nodes_touched(decision: AnyDecision | None) -> Iterable[str]:
    if isinstance(decision, Admitted | Evicted):
        return nodes_of(decision)
    return decision.nodes if isinstance(decision, Requeued | Finished) else ()
