"""Connections within one job. Each end first proves that it has the job's secret."""

import asyncio
import hmac
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from berth.slurm.job.frames import Address, Frame

_NONCE_BYTES = _PROOF_BYTES = 32
_HANDSHAKE_SECONDS = 30.0
_MOST_UNPROVEN = 128
_BACKLOG = 1024

_decode = msgspec.msgpack.Decoder(Frame).decode


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @property
    def own_host(self) -> str:
        return str(self._writer.get_extra_info("sockname")[0])

    def post(self, frame: Frame) -> None:
        if not self._writer.is_closing():
            data = msgspec.msgpack.encode(frame)
            self._writer.write(len(data).to_bytes(4) + data)

    async def send(self, frame: Frame) -> None:
        """It waits for a reader that is slow. That one has gone shows in `receive`."""
        self.post(frame)
        with suppress(OSError):
            await self._writer.drain()

    async def receive(self) -> Frame | None:
        """None once the other end has gone."""
        try:
            size = int.from_bytes(await self._reader.readexactly(4))
            frame: Frame = _decode(await self._reader.readexactly(size))
        except (OSError, EOFError):
            return None
        return frame

    def close(self) -> None:
        self._writer.close()

    async def shake_hands(self, secret: str, *, has_called: bool) -> bool:
        def proof(is_caller: bool, nonces: bytes) -> bytes:
            return hmac.digest(secret.encode(), bytes([is_caller]) + nonces, "sha256")

        with suppress(OSError, EOFError):
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                self._writer.write(ours := os.urandom(_NONCE_BYTES))
                theirs = await self._reader.readexactly(_NONCE_BYTES)
                self._writer.write(proof(has_called, ours + theirs))
                given = await self._reader.readexactly(_PROOF_BYTES)
                return hmac.compare_digest(given, proof(not has_called, theirs + ours))
        return False


async def connect(address: Address, secret: str) -> Link:
    """Raises `OSError`."""
    link = Link(*await asyncio.open_connection(*address))
    if not await link.shake_hands(secret, has_called=True):
        link.close()
        raise ConnectionRefusedError(0, "what answers there is not this job")
    return link


async def listen(
    address: Address, secret: str, serve: Callable[[Link], Awaitable[None]]
) -> Address:
    """For as long as the process lives. Returns the address with its port."""
    unproven: dict[Link, None] = {}

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        unproven[link := Link(reader, writer)] = None
        if len(unproven) > _MOST_UNPROVEN:  # Or others could use up this job's descriptors.
            del unproven[oldest := next(iter(unproven))]
            oldest.close()
        try:
            is_ours = await link.shake_hands(secret, has_called=False)
            unproven.pop(link, None)
            if is_ours:
                await serve(link)
        finally:
            link.close()

    server = await asyncio.start_server(accept, *address, backlog=_BACKLOG)
    return address[0], server.sockets[0].getsockname()[1]
