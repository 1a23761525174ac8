"""Stored documents: versioned JSON lines, each cut into chunks that fit a record."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from berth.log.base import LogError
from berth.wire.codec import UNREADABLE

STORED_VERSION = 1
CHUNK_BYTES = 512 << 10


class Versioned(msgspec.Struct, rename="camel"):
    v: int


Document = TypeVar("Document", bound=Versioned)


def cut(document: bytes) -> list[bytes]:
    """Only the last chunk ends in a newline, since encoded JSON has none."""
    line = document + b"\n"
    return [line[start : start + CHUNK_BYTES] for start in range(0, len(line), CHUNK_BYTES)]


def join(chunks: Iterable[bytes]) -> Iterator[bytes]:
    begun: list[bytes] = []
    for chunk in chunks:
        begun.append(chunk)
        if chunk.endswith(b"\n"):
            yield b"".join(begun)
            begun.clear()


def read_versioned(decode: Callable[[bytes], Document], data: bytes, topic: str) -> Document:
    """Decode a document of the topic with the full name `topic`, or say why it cannot be."""
    try:
        refuse_newer(data, STORED_VERSION, topic)
        return decode(data)
    except UNREADABLE as error:
        raise damaged(topic, str(error)) from None


def refuse_newer(data: bytes, known: int, topic: str) -> None:
    version = msgspec.json.decode(data, type=Versioned).v
    if version > known:
        raise LogError(
            f"{topic} has format {version}, from a newer Berth, and this one reads up to "
            f"format {known}. Upgrade Berth. Nothing was changed."
        )


def damaged(topic: str, problem: str) -> LogError:
    return LogError(
        f"{topic} is damaged: {problem}. Only the scheduler may write this topic. "
        "Restore the pool from a backup, or start a new pool and adopt the running work."
    )


class PackedParts:
    """The parts of a snapshot, compressed while they wait their turn to be written.

    Plain, they would add a quarter to the memory of the state that they describe.
    """

    def __init__(self, parts: Iterable[bytes]) -> None:
        self.size = 0
        self._packed: list[bytes] = []
        for part in parts:
            self.size += len(part)
            self._packed.append(zlib.compress(part, level=1))

    def __len__(self) -> int:
        return len(self._packed)

    def __iter__(self) -> Iterator[bytes]:
        return map(zlib.decompress, self._packed)
