"""Requests for output, from the bus to nodes, and their answers back. The reader repeats a loss."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextlib import aclosing, suppress

from msgspec.structs import replace

from berth.bridge.metrics import BridgeMetrics
from berth.client.output.fetcher import decode_answer
from berth.client.output.requests import follow_requests
from berth.log.base import Log, Message, Record
from berth.model.errors import BerthError
from berth.model.limits import MAX_MESSAGE_BYTES
from berth.model.output import MIN_CHUNK_BYTES, OutputRequested
from berth.model.topics import OUTPUT
from berth.mqtt.connection import Broker, Connection, Incoming, MqttRefused, MqttUnavailable
from berth.mqtt.rights import check_output_rights
from berth.mqtt.topics import EVERY_NODE, Topics, client_id, fits_a_level
from berth.runtime.logs import Logger
from berth.runtime.tasks import run_together
from berth.wire.codec import UNREADABLE, decoder, encode

_REMEMBERED_REQUESTS = 50_000
# All of an answer but its data.
_ANSWER_BYTES = 2400
_AGAIN_SECONDS = 2.0

_decode_request: Callable[[bytes], OutputRequested] = decoder(OutputRequested, own=False)


class OutputRelay:
    """It has a connection of its own, so that no heartbeat or report waits behind output."""

    def __init__(
        self, log: Log, broker: Broker, client: str, metrics: BridgeMetrics, logger: Logger
    ) -> None:
        self._log, self._broker, self._client = log, broker, client
        self._metrics, self._logger = metrics, logger
        self._topics = Topics(log.pool)
        # (node, requestId) of those that have had no answer.
        self._asked: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._has_checked = False

    async def run(self, room: int) -> None:
        """For ever. `room` is the largest payload that the broker takes."""
        await run_together(self._check_rights(), self._keep_relaying(room))

    async def _check_rights(self) -> None:
        if not self._has_checked:
            topic = self._topics.of("berth-bridge", "output-requests")
            probe = client_id(self._client, "probe")
            await check_output_rights(self._broker, probe, topic, self._logger)
            self._has_checked = True
        await asyncio.Event().wait()

    async def _keep_relaying(self, room: int) -> None:
        while True:
            with suppress(MqttRefused, MqttUnavailable):
                async with self._broker.connect(self._client) as connection:
                    await connection.subscribe([self._topics.of(EVERY_NODE, "output")], qos=0)
                    await run_together(self._to_nodes(connection, room), self._to_bus(connection))
            await asyncio.sleep(_AGAIN_SECONDS)

    async def _to_nodes(self, connection: Connection, room: int) -> None:
        async with aclosing(follow_requests(self._log, self._logger)) as batches:
            async for records in batches:
                messages = list(filter(None, (self._request(record, room) for record in records)))
                await connection.publish(messages, qos=0)
                self._metrics.count("to_mqtt", "forwarded", len(messages))
                self._metrics.count("to_mqtt", "dropped", len(records) - len(messages))

    def _request(self, record: Record, room: int) -> tuple[str, bytes] | None:
        try:
            request = _decode_request(record.value or b"")
        except UNREADABLE:
            return None
        # The broker would hang up on a node whose answer was too large.
        most = max(MIN_CHUNK_BYTES, (room - _ANSWER_BYTES) * 3 // 4)
        data = encode(replace(request, max_bytes=min(request.max_bytes, most)))
        if len(data) > room or not fits_a_level(request.node):
            return None
        self._asked[request.node, request.request_id] = None
        if len(self._asked) > _REMEMBERED_REQUESTS:
            self._asked.popitem(last=False)
        return self._topics.of(request.node, "output-requests"), data

    async def _to_bus(self, connection: Connection) -> None:
        while True:
            messages = await connection.receive()
            answers = list(filter(None, map(self._answer, messages)))
            try:
                if answers:
                    await self._log.publish_repeatable({OUTPUT: answers})
            except BerthError:
                answers = []
            self._metrics.count("to_bus", "forwarded", len(answers))
            self._metrics.count("to_bus", "dropped", len(messages) - len(answers))

    def _answer(self, message: Incoming) -> Message | None:
        """A node can answer only as itself, only what it was asked, and only once."""
        node, _ = self._topics.split(message.topic) or ("", "")
        if len(message.payload) > MAX_MESSAGE_BYTES:
            return None
        with suppress(*UNREADABLE, KeyError):
            if (answer := decode_answer(message.payload)).node == node:
                del self._asked[node, answer.request_id]
                return answer.request_id.encode(), message.payload
        return None
