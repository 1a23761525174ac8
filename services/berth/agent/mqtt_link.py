"""An agent's link over MQTT, with the bridge at the other end."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from berth.client.admissions import Changes, Holding, difference
from berth.model.events import Report
from berth.model.limits import FORMAT_VERSION
from berth.model.node_admissions import NodeAdmissions
from berth.mqtt.connection import Broker, Connection, Incoming, MqttUnavailable
from berth.mqtt.settings import MqttSettings
from berth.mqtt.topics import Topics
from berth.runtime.context import Context
from berth.wire.codec import UNREADABLE, encode, tolerant_decoder

_decode: Callable[[bytes], NodeAdmissions] = tolerant_decoder(NodeAdmissions)


class MqttLink:
    """With `runs_work`, it also follows the node's admissions."""

    def __init__(self, mqtt: MqttSettings, node: str, context: Context, *, runs_work: bool) -> None:
        self._broker = Broker(mqtt)
        self._node = node
        self._topics = Topics(context.pool)
        self._client_id = f"berth-agent/{context.pool}/{node}"
        self._logger = context.logger
        self._runs_work = runs_work
        self._connection: Connection | None = None
        self._latest: NodeAdmissions | None = None
        self._changed = asyncio.Event()
        # The latest report on each workload that is still listed. The broker's acknowledgement
        # does not say that the bus has it: a broker can restart empty, or overflow.
        self._reported: dict[str, Report] = {}
        self._must_repeat = False

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with self._broker.connect(self._client_id) as connection:
            if self._runs_work:
                await connection.subscribe([self._topics.of(self._node, "admissions")])
            self._connection = connection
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
                self._accept(message)
            if self._must_repeat:
                await self.report(list(self._reported.values()))
                self._must_repeat = False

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

    def _connected(self) -> Connection:
        if self._connection is None:
            raise MqttUnavailable("the agent is not connected to its MQTT broker")
        return self._connection

    def _accept(self, message: Incoming) -> None:
        try:
            listed = _decode(message.payload)
            if (listed.v, listed.node) != (FORMAT_VERSION, self._node):
                raise ValueError(f"it has format {listed.v}, for the node {listed.node!r}")
        except UNREADABLE as error:
            self._logger.warning("ignored a list of admissions", cause=str(error)[:200])
            return
        if previous := self._latest:
            # After a crash, a broker may replay an older list from its disk.
            if message.retained and listed.time < previous.time:
                return
            self._must_repeat |= listed.connected_time != previous.connected_time
        else:
            self._must_repeat = True
        self._latest = listed
        attempts = {(holding.id, holding.attempt) for holding in listed.admissions}
        self._reported = {
            id: report for id, report in self._reported.items() if (id, report.attempt) in attempts
        }
        self._changed.set()
