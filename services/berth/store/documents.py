"""Stored documents: versioned JSON lines, each cut into chunks that fit a record."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from berth.log.base import LogError
from berth.model.events import Submission
from berth.model.state import Facts
from berth.wire.codec import UNREADABLE, decoder

STORED_VERSION = 2
CHUNK_BYTES = 512 << 10


class Versioned(msgspec.Struct, rename="camel"):
    v: int


Document = TypeVar("Document", bound=Versioned)

_decode_facts: Callable[[Any], Facts] = decoder(Facts)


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


def read_facts(data: bytes | bytearray, topic: str) -> Facts:
    try:
        facts = _decode_facts(data)
    except UNREADABLE as error:
        raise damaged(topic, str(error)) from None
    # A payload is decoded as a view, which would keep the whole document in memory.
    for event in *facts.submissions, *facts.before_config:
        if isinstance(event, Submission):
            event.payload = event.payload.copy()
    return facts


def refuse_newer(data: bytes, known: int, topic: str) -> int:
    """Returns the document's version."""
    version = msgspec.json.decode(data, type=Versioned).v
    if version > known:
        raise LogError(
            f"{topic} has format {version}, from a newer Berth, and this one reads up to "
            f"format {known}. Upgrade Berth. Nothing was changed."
        )
    return version


def damaged(topic: str, problem: str) -> LogError:
    return LogError(
        f"{topic} is damaged: {problem}. Only the scheduler may write this topic. "
        "Restore the pool from a backup, or start a new pool and adopt the running work."
    )
