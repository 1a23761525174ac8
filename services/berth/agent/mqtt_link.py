"""An agent's link over MQTT, with the bridge at the other end."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from berth.client.execution.admissions import Changes, Holding, difference
from berth.model.events import Report
from berth.model.limits import FORMAT_VERSION
from berth.model.node_admissions import NodeAdmissions, NodeAdmissionsIndex
from berth.mqtt.connection import Broker, Connection, Incoming, MqttRefused, MqttUnavailable
from berth.mqtt.lists import Head, Parts, decode_head
from berth.mqtt.rights import check_output_rights
from berth.mqtt.settings import MqttSettings
from berth.mqtt.topics import Topics, client_id
from berth.runtime.context import Context
from berth.wire.codec import UNREADABLE, encode

_PARTS_SECONDS = 10


class MqttLink:
    """With `runs_work`, it also follows the node's admissions and the requests for its output."""

    def __init__(self, mqtt: MqttSettings, node: str, context: Context, *, runs_work: bool) -> None:
        self._broker = Broker(mqtt)
        self._node = node
        self._topics = Topics(context.pool)
        self._client_id = client_id("berth-agent", context.pool, node)
        self._logger = context.logger
        self._runs_work = runs_work
        self._connection: Connection | None = None
        self._latest: NodeAdmissions | None = None
        # A list that is in parts, until all of them are here. They are asked for only then, since
        # the broker's ACLs may not allow it.
        self._index: NodeAdmissionsIndex | None = None
        self._parts: Parts | None = None
        self._heard_at = 0.0
        self._has_warned = False
        self._changed = asyncio.Event()
        # The latest report on each workload that is still listed. The broker's acknowledgement
        # does not say that the bus has it: a broker can restart empty, or overflow.
        self._reported: dict[str, Report] = {}
        self._must_repeat = False
        self._requests_topic = self._topics.of(node, "output-requests")
        self._take_request: Callable[[bytes], None] = lambda _: None
        self._has_connected = asyncio.Event()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with self._broker.connect(self._client_id) as connection:
            if self._runs_work:
                await connection.subscribe([self._topics.of(self._node, "admissions")])
                with suppress(MqttRefused):  # `take_requests` warns.
                    await connection.subscribe([self._requests_topic], qos=0)
            self._connection, self._index, self._parts = connection, None, None
            self._has_connected.set()
            try:
                yield
            finally:
                self._connection = None

    async def send_heartbeat(self, heartbeat: bytes) -> None:
        # QoS 0, so that the broker does not save heartbeats up while the bridge is away: they
        # would bring a dead node back to life, and crowd out reports.
        await self._connected().publish([(self._topics.of(self._node, "stats"), heartbeat)], qos=0)

    async def listen(self, seconds: float) -> None:
        loop, connection = asyncio.get_running_loop(), self._connected()
        deadline = loop.time() + seconds
        while (left := deadline - loop.time()) > 0:
            messages = await connection.receive(left)
            connection.acknowledge(messages)
            for message in messages:
                if message.topic != self._requests_topic:
                    self._receive(message)
                    self._heard_at = loop.time()
                elif message.payload and not message.retained:
                    self._take_request(message.payload)
            if self._index and (not self._parts or loop.time() - self._heard_at > _PARTS_SECONDS):
                await self._ask_for_parts(connection)
                self._heard_at = loop.time()
            if self._must_repeat:
                await self.report(list(self._reported.values()))
                self._must_repeat = False

    async def _ask_for_parts(self, connection: Connection) -> None:
        """Asking again gets those that the broker dropped from a full queue."""
        topic = self._topics.part(self._node, "+")
        if self._parts and not self._has_warned:
            self._has_warned = True
            self._logger.warning(
                "this node's list of admissions is in parts, and some do not arrive: "
                "see that the broker's ACLs let the bridge write them and the node read them",
                topic=topic,
            )
        self._parts = self._parts or Parts()
        with suppress(MqttRefused):
            await connection.subscribe([topic])

    async def admissions(self) -> AsyncGenerator[Changes]:
        view: dict[str, Holding] | None = None
        while True:
            self._changed.clear()
            if self._latest is not None:
                present = {holding.id: holding for holding in self._latest.admissions}
                if (changes := difference(view or {}, present)) or view is None:
                    yield changes
                view = present
            await self._changed.wait()

    async def report(self, reports: Sequence[Report]) -> None:
        self._reported.update((report.id, report) for report in reports)
        topic = self._topics.of(self._node, "reports")
        await self._connected().publish([(topic, encode(report)) for report in reports])

    async def take_requests(self, take: Callable[[bytes], None]) -> None:
        self._take_request = take
        await self._has_connected.wait()
        probe = client_id(self._client_id, "probe")
        await check_output_rights(self._broker, probe, self._requests_topic, self._logger)
        await asyncio.Event().wait()

    async def send_output(self, request_id: str, answer: bytes) -> None:
        # QoS 1, so that a heartbeat never finds more than one answer ahead of it on a slow link.
        await self._connected().publish([(self._topics.of(self._node, "output"), answer)])

    def _connected(self) -> Connection:
        if self._connection is None:
            raise MqttUnavailable("the agent is not connected to its MQTT broker")
        return self._connection

    def _receive(self, message: Incoming) -> None:
        try:
            if message.topic == self._topics.of(self._node, "admissions"):
                self._take_head(decode_head(message.payload), retained=message.retained)
            elif self._parts is not None:
                self._parts.add(message.topic.rpartition("/")[2], message.payload)
            if self._index and self._parts and (listed := self._parts.join(self._index)):
                self._accept(listed)
        except UNREADABLE as error:
            self._logger.warning("ignored a list of admissions", cause=str(error)[:200])

    def _take_head(self, head: Head, *, retained: bool) -> None:
        if (head.v, head.node) != (FORMAT_VERSION, self._node):
            raise ValueError(f"it has format {head.v}, for the node {head.node!r}")
        # After a crash, a broker may replay an older list from its disk.
        if retained and self._latest and head.time < self._latest.time:
            return
        if isinstance(head, NodeAdmissionsIndex):
            self._index = head
        else:
            self._accept(head)

    def _accept(self, listed: NodeAdmissions) -> None:
        if previous := self._latest:
            self._must_repeat |= listed.connected_time != previous.connected_time
        else:
            self._must_repeat = True
        self._latest, self._index, self._has_warned = listed, None, False
        attempts = {(holding.id, holding.attempt) for holding in listed.admissions}
        self._reported = {
            id: report for id, report in self._reported.items() if (id, report.attempt) in attempts
        }
        self._changed.set()
