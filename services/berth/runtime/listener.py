"""The connections of an HTTP server, bounded in number and in time.

The server shares its process's file descriptors with the bus, so clients must never use them up.
"""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

MAX_CONNECTIONS = 256
# For taking an answer and sending the next request whole.
CLIENT_SECONDS = 30.0

# A connection lasts at least this many turns of the event loop, which is enough to be answered.
_TURNS = 16
_PAUSE_SECONDS = 0.5
_HANDSHAKE_SECONDS = 10.0


def connection_limit(most: int | None) -> int:
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = most or MAX_CONNECTIONS
    return min(most, descriptors // 4) if descriptors > 0 else most


class _Connection(NamedTuple):
    sock: socket.socket
    transport: asyncio.Transport
    deadline: asyncio.TimerHandle | None


class Listener:
    """At the limit, a new connection replaces the oldest: a flood never locks a probe out."""

    def __init__(
        self,
        sockets: Sequence[socket.socket],
        new_protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None = None,
        most: int | None = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._sockets, self._new_protocol, self._tls = sockets, new_protocol, tls
        self._limit = connection_limit(most)
        # Oldest first. Those that wait for their client have a deadline.
        self._connections: dict[asyncio.Protocol, _Connection] = {}
        self._opening: dict[asyncio.Task[None], socket.socket] = {}
        for listening in sockets:
            listening.setblocking(False)
            self._watch(listening)

    async def close(self) -> None:
        """Take no more connections, and close those that are not being answered."""
        for listening in self._sockets:
            self._loop.remove_reader(listening)
            listening.close()
        for sock in self._opening.values():
            _hang_up(sock)
        await asyncio.gather(*self._opening)
        for protocol, connection in list(self._connections.items()):
            if connection.deadline:
                self._drop(protocol)

    @contextmanager
    def answering(self, protocol: asyncio.Protocol) -> Iterator[None]:
        """The time that the server takes does not count against the client."""
        self._renew(protocol, timed=False)
        try:
            yield
        finally:
            self._renew(protocol, timed=True)

    def _watch(self, listening: socket.socket) -> None:
        if listening.fileno() >= 0:
            self._loop.add_reader(listening, self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(max(1, self._limit // _TURNS)):
            try:
                sock, _address = listening.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # Out of descriptors or memory. The client waits in the backlog.
                self._loop.remove_reader(listening)
                self._loop.call_later(_PAUSE_SECONDS, self._watch, listening)
                return
            opening = self._loop.create_task(self._open(sock))
            self._opening[opening] = sock
            opening.add_done_callback(self._opening.pop)
            # A TLS handshake lasts as long as its client likes.
            for oldest in islice(self._opening.values(), max(0, len(self._opening) - self._limit)):
                _hang_up(oldest)

    async def _open(self, sock: socket.socket) -> None:
        protocol = self._new_protocol()
        tls = None if sock.family == socket.AF_UNIX else self._tls
        try:
            transport, _ = await self._loop.connect_accepted_socket(
                lambda: protocol,
                sock,
                ssl=tls,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
            )
        except OSError:
            sock.close()
            return
        self._make_room()
        self._connections[protocol] = _Connection(sock, transport, None)
        self._renew(protocol, timed=True)

    def _make_room(self) -> None:
        if len(self._connections) < self._limit:
            return
        waiting, answered = list[asyncio.Protocol](), list[asyncio.Protocol]()
        for protocol, connection in list(self._connections.items()):
            if connection.sock.fileno() < 0:
                self._drop(protocol)
            else:
                (waiting if connection.deadline else answered).append(protocol)
        # From the larger group, so that a flood of one kind spares the other.
        if len(self._connections) >= self._limit:
            self._drop(max(waiting, answered, key=len)[0])

    def _renew(self, protocol: asyncio.Protocol, *, timed: bool) -> None:
        if connection := self._forget(protocol):
            timer = self._loop.call_later(CLIENT_SECONDS, self._drop, protocol) if timed else None
            self._connections[protocol] = connection._replace(deadline=timer)

    def _drop(self, protocol: asyncio.Protocol) -> None:
        if (connection := self._forget(protocol)) and connection.sock.fileno() >= 0:
            connection.transport.abort()

    def _forget(self, protocol: asyncio.Protocol) -> _Connection | None:
        connection = self._connections.pop(protocol, None)
        if connection and connection.deadline:
            connection.deadline.cancel()
        return connection


def _hang_up(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
