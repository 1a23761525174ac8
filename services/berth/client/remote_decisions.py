"""Reading the decisions through a server."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import msgspec

from berth.client.http import Connection
from berth.client.outages import Outage, persist
from berth.log.base import LogError, LogUnavailable
from berth.model.following import DecisionQuery, LatestDecision
from berth.wire.codec import UNREADABLE


class _Numbered(msgspec.Struct):
    seq: int


async def latest_decision(connection: Connection) -> LatestDecision:
    return await connection.call("GET", "/decisions/latest", LatestDecision)


async def follow_decision_lines(
    connection: Connection,
    from_seq: int | None = None,
    *,
    follow: bool = True,
    ids: Sequence[str] = (),
    queues: Sequence[str] = (),
    types: Sequence[str] = (),
) -> AsyncGenerator[list[bytes]]:
    """As `follow_decisions`, but each is a line of JSON. Others' payloads are null."""
    if from_seq is None:
        if not follow:
            return
        from_seq = (await persist(lambda: latest_decision(connection), "the server")).seq + 1
    query = DecisionQuery(
        from_seq=from_seq, follow=follow, id=tuple(ids), queue=tuple(queues), type=tuple(types)
    )
    outage = Outage("the server")
    while True:
        try:
            async with aclosing(connection.lines("/decisions", query)) as source:
                async for lines in source:
                    outage.end()
                    query = msgspec.structs.replace(query, from_seq=_seq(connection, lines[-1]) + 1)
                    yield lines
            if not follow:
                return
            raise LogUnavailable(f"{connection.server} has ended the stream of decisions")
        except LogUnavailable as error:
            if not follow:
                raise
            await outage.pause(error)


def _seq(connection: Connection, line: bytes) -> int:
    try:
        return msgspec.json.decode(line, type=_Numbered).seq
    except UNREADABLE as error:
        raise LogError(f"{connection.server} did not answer as Berth does: {error}") from None
