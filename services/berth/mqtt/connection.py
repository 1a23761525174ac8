"""Connections to an MQTT broker. No other module knows asyncio-mqtt or paho-mqtt."""

import asyncio
import logging
import os
import socket
import ssl
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import paho.mqtt.client as paho

from berth.log.base import LogUnavailable
from berth.model.errors import BerthError
from berth.mqtt.settings import MqttSettings

# asyncio-mqtt logs a notice of its renaming when it is imported, and calls a method that
# paho-mqtt 2 no longer has.
logging.getLogger("mqtt").disabled = True
import asyncio_mqtt  # noqa: E402

logging.getLogger("mqtt").disabled = False
setattr(paho.Client, "message_retry_set", lambda *_: None)  # noqa: B010

T = TypeVar("T")

_KEEPALIVE_SECONDS = 30
_ANSWER_SECONDS = 20
_ECHO_SECONDS = 5
# Past this backlog the socket is not read, so that the broker holds the rest.
_MAX_BACKLOG_BYTES = 8 << 20
_BYTES_PER_MESSAGE = 1024
_PUBLISHES_AT_ONCE = 100
_BYTES_AT_ONCE = 1 << 20
_WRONG_LOGIN = (4, 5)
_SUBSCRIPTION_REFUSED = 0x80


class MqttUnavailable(LogUnavailable):
    """The broker cannot be reached for now."""


class MqttRefused(BerthError):
    """The broker and this client do not accept each other."""


class Incoming(NamedTuple):
    topic: str
    payload: bytes
    # Replayed from the broker's store because of a new subscription, and so of unknown age.
    retained: bool
    mid: int
    qos: int


class _Client(asyncio_mqtt.Client):
    """Adds late acknowledgement, a bounded backlog, and prompt word of a lost connection."""

    def __init__(self, *args: Any, **options: Any) -> None:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            super().__init__(*args, **options)
        self._client.manual_ack_set(True)
        self._pending_calls_threshold = 2 * _PUBLISHES_AT_ONCE
        self._backlog: list[Incoming] = []
        self._backlog_bytes = 0
        self._answers_awaited = 0
        self.stated_packet_limit: int | None = None
        self.arrived = asyncio.Event()
        self.lost: asyncio.Future[None] = self._loop.create_future()

    def take(self) -> list[Incoming]:
        taken, self._backlog = self._backlog, []
        self._resume()
        self._backlog_bytes = 0
        self.arrived.clear()
        return taken

    @contextmanager
    def reading_on(self) -> Iterator[None]:
        """Read past a full backlog, behind which an answer would otherwise wait for ever."""
        self._answers_awaited += 1
        self._resume()
        try:
            yield
        finally:
            self._answers_awaited -= 1

    def _resume(self) -> None:
        if self._backlog_bytes >= _MAX_BACKLOG_BYTES and (sock := self._client.socket()):
            self._loop.add_reader(sock.fileno(), self._read, sock)
            self._loop.call_soon(self._read, sock)

    def acknowledge(self, message: Incoming) -> None:
        self._client.ack(message.mid, message.qos)

    def hang_up(self) -> None:
        """Send what is queued if the socket takes it, and close without waiting for an answer."""
        with suppress(OSError, ValueError):
            self._client.disconnect()
            self._client.loop_write()
        self._client._sock_close()
        if self._disconnected.done() and not self._disconnected.cancelled():
            self._disconnected.exception()  # Or asyncio logs that nobody looked.

    def _read(self, sock: Any) -> None:
        self._client.loop_read()
        # TLS may have decrypted more packets than one, and the socket will not signal those.
        while isinstance(sock, ssl.SSLSocket) and self._client.socket() and sock.pending():
            self._client.loop_read()
        is_full = self._backlog_bytes >= _MAX_BACKLOG_BYTES and not self._answers_awaited
        if is_full and self._client.socket():
            self._loop.remove_reader(sock.fileno())

    def _in_loop(self, sock: Any, action: Callable[[], None]) -> None:
        """paho connects in a thread, but only the loop's own thread may register a socket."""

        def act() -> None:
            if self.lost.done():
                self._client._sock_close()
            elif self._client.socket() is sock:
                action()

        with suppress(RuntimeError):  # The loop has closed meanwhile.
            self._loop.call_soon_threadsafe(act)

    def _on_socket_open(self, client: paho.Client, userdata: Any, sock: Any) -> None:
        def watch() -> None:
            super(_Client, self)._on_socket_open(client, userdata, sock)
            self._loop.add_reader(sock.fileno(), self._read, sock)

        self._in_loop(sock, watch)

    def _on_socket_register_write(self, client: paho.Client, userdata: Any, sock: Any) -> None:
        self._in_loop(sock, lambda: self._loop.add_writer(sock, client.loop_write))

    def _on_socket_close(self, client: paho.Client, userdata: Any, sock: Any) -> None:
        if not self._loop.is_closed():
            super()._on_socket_close(client, userdata, sock)
            self.give_up()

    def give_up(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)

    def refused_login(self) -> bool:
        answered = self._connected.done() and not self._connected.cancelled()
        return answered and getattr(self._connected.exception(), "rc", None) in _WRONG_LOGIN

    def _on_connect(
        self, client: Any, userdata: Any, flags: Any, rc: Any, properties: Any = None
    ) -> None:
        self.stated_packet_limit = getattr(properties, "MaximumPacketSize", None)
        super()._on_connect(client, userdata, flags, rc, properties)

    def _on_disconnect(self, *_: Any, **__: Any) -> None:
        """`lost` says it, and does so before the broker's first answer too."""

    def _on_message(self, client: paho.Client, userdata: Any, message: paho.MQTTMessage) -> None:
        topic, payload = message._topic.decode(errors="replace"), bytes(message.payload)
        self._backlog.append(Incoming(topic, payload, message.retain, message.mid, message.qos))
        self._backlog_bytes += len(topic) + len(payload) + _BYTES_PER_MESSAGE
        self.arrived.set()


class Connection:
    """Every call raises `MqttUnavailable` as soon as the connection is lost."""

    def __init__(self, client: _Client, broker: MqttSettings) -> None:
        self._client = client
        self._broker = broker

    async def subscribe(self, filters: Sequence[str], qos: int = 1) -> None:
        wanted = [(topic, qos) for topic in filters]
        with self._client.reading_on():
            granted = await self._call(self._client.subscribe(wanted, timeout=_ANSWER_SECONDS))
        for topic, code in zip(filters, granted, strict=True):
            if code == _SUBSCRIPTION_REFUSED:
                raise MqttRefused(f"{self._broker} refused a subscription to {topic}: see its ACLs")

    async def unsubscribe(self, filters: list[str]) -> None:
        with self._client.reading_on():
            await self._call(self._client.unsubscribe(filters, timeout=_ANSWER_SECONDS))

    async def publish(
        self, messages: Iterable[tuple[str, bytes]], *, qos: int = 1, retain: bool = False
    ) -> None:
        """Send (topic, payload) pairs in order. With QoS 1, return once the broker has them."""
        for batch in _batches(messages):
            sends = (
                self._client.publish(topic, payload, qos, retain, timeout=_ANSWER_SECONDS)
                for topic, payload in batch
            )
            await self._call(asyncio.gather(*sends))

    async def receive(self, timeout: float | None = None) -> list[Incoming]:
        """All that has arrived, as soon as there is any, or nothing after `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._call(self._client.arrived.wait())
        return self._client.take()

    async def until_lost(self) -> None:
        await self._call(asyncio.Event().wait())

    def acknowledge(self, messages: Iterable[Incoming]) -> None:
        """Until this is called, a lasting session gets the messages again when it reconnects."""
        for message in messages:
            self._client.acknowledge(message)

    async def _call(self, operation: Awaitable[T]) -> T:
        task = asyncio.ensure_future(operation)
        either: list[asyncio.Future[Any]] = [task, self._client.lost]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise MqttUnavailable(f"{self._broker} closed the connection")
            return task.result()
        except asyncio_mqtt.MqttError as error:
            raise MqttUnavailable(f"{self._broker}: {error}") from error
        finally:
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            task.cancel()


def _batches(messages: Iterable[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    """So few at a time that a slow link carries them before their answers are due."""
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message[1])
        if len(batch) == _PUBLISHES_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Broker:
    """A wrong login or certificate is fatal at first. Once it has worked, it is an outage."""

    def __init__(self, settings: MqttSettings) -> None:
        self._settings = settings
        self._has_connected = False

    @asynccontextmanager
    async def connect(self, client_id: str, *, lasting: bool = False) -> AsyncIterator[Connection]:
        """With `lasting`, the broker keeps this client's messages while it is away."""
        async with self._connect(client_id, clean_session=not lasting) as connection:
            yield connection

    async def stated_packet_limit(self, client_id: str) -> int | None:
        """The largest packet that the broker takes, which it says only to a client of MQTT 5."""
        with suppress(MqttUnavailable):
            async with self._connect(client_id, protocol=asyncio_mqtt.ProtocolVersion.V5) as probe:
                return probe._client.stated_packet_limit
        return None

    async def echoes(self, client_id: str, topic: str) -> bool:
        """Whether an empty message on `topic` comes back. Mosquitto tells nobody what it denies.

        It has a connection of its own, since another broker may hang up instead.
        """
        async with self.connect(client_id) as probe:
            with suppress(MqttRefused, MqttUnavailable):
                await probe.subscribe([topic], qos=0)
                await probe.publish([(topic, b"")])
                return bool(await probe.receive(_ECHO_SECONDS))
        return False

    @asynccontextmanager
    async def _connect(self, client_id: str, **options: Any) -> AsyncIterator[Connection]:
        settings = self._settings
        client = _Client(
            settings.host,
            settings.port,
            username=settings.username,
            password=settings.password,
            client_id=client_id,
            tls_context=settings.tls_context(),
            keepalive=_KEEPALIVE_SECONDS,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            **options,
        )
        connection = Connection(client, settings)
        try:
            try:
                await connection._call(client.connect(timeout=_ANSWER_SECONDS))
            except MqttUnavailable as error:
                raise self._explain(error, client) from None
            self._has_connected = True
            yield connection
        finally:
            client.give_up()
            client.hang_up()

    def _explain(self, error: MqttUnavailable, client: _Client) -> BerthError:
        settings = self._settings
        refusal = MqttUnavailable if self._has_connected else MqttRefused
        cause = error.__cause__.__context__ if error.__cause__ else None
        if client.refused_login():
            who = (
                f"the user {settings.username!r}" if settings.username else "a client with no user"
            )
            return refusal(f"{settings} refused {who}: check --mqtt-username and the password")
        if isinstance(cause, ssl.SSLCertVerificationError):
            return refusal(
                f"the certificate of {settings} is not trusted ({cause.verify_message}): "
                "check the host's name, and give its authority with --mqtt-ca"
            )
        if isinstance(cause, ConnectionRefusedError):
            return MqttUnavailable(f"{settings}: {os.strerror(cause.errno or 0)}")
        if cause is None or isinstance(cause, ssl.SSLError | ConnectionResetError):
            hint = (
                "uses TLS, and whether it wants --mqtt-cert" if settings.tls else "needs mqtts://"
            )
            return MqttUnavailable(f"{error}. If that goes on, check whether this port {hint}")
        return error
