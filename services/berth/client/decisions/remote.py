"""Reading the decisions through a server."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import msgspec

from berth.client.decisions.reading import DecisionFilter
from berth.client.http import Connection
from berth.client.outages import Outage, persist
from berth.log.base import LogUnavailable
from berth.model.decisions import AnyDecision
from berth.model.following import MAX_FILTERS, DecisionQuery, LatestDecision
from berth.model.limits import MAX_NAME_LENGTH
from berth.wire.codec import decode_decision, decoder

# Even with each byte escaped, so much fits the first line of a request.
_FILTER_BYTES = 2000


class _Numbered(msgspec.Struct):
    seq: int


_decode_seq: Callable[[bytes], _Numbered] = decoder(_Numbered)


async def latest_decision(connection: Connection) -> LatestDecision:
    return await connection.call("GET", "/decisions/latest", LatestDecision)


async def follow_decision_lines(
    connection: Connection,
    from_seq: int | None = None,
    *,
    follow: bool = True,
    wanted: DecisionFilter | None = None,
) -> AsyncGenerator[list[bytes]]:
    """As `follow_decisions`, but each is a line of JSON. Others' payloads are null."""
    if from_seq is None:
        if not follow:
            return
        from_seq = (await persist(lambda: latest_decision(connection), "the server")).seq + 1
    query = DecisionQuery(from_seq=from_seq, follow=follow)
    if wanted:
        query.id, query.queue, query.type = map(tuple, (wanted.ids, wanted.queues, wanted.types))
    outage = Outage("the server")
    while True:
        try:
            async with aclosing(connection.lines("/decisions", query)) as source:
                async for lines in source:
                    outage.end()
                    query.from_seq = connection.decode(_decode_seq, lines[-1]).seq + 1
                    yield lines
            if not follow:
                return
            raise LogUnavailable(f"{connection.server} has ended the stream of decisions")
        except LogUnavailable as error:
            if not follow:
                raise
            await outage.pause(error)


async def follow_wanted(
    connection: Connection, from_seq: int | None, wanted: DecisionFilter, *, follow: bool
) -> AsyncGenerator[list[tuple[AnyDecision, bytes]]]:
    """The server chooses them, unless the filter is too long to tell it."""
    there, here = (
        (wanted, DecisionFilter()) if _fits_a_query(wanted) else (DecisionFilter(), wanted)
    )
    source = follow_decision_lines(connection, from_seq, follow=follow, wanted=there)
    async with aclosing(source):
        async for lines in source:
            batch = ((connection.decode(decode_decision, line), line) for line in lines)
            yield [(decision, line) for decision, line in batch if here(decision)]


def _fits_a_query(wanted: DecisionFilter) -> bool:
    names = [*wanted.ids, *wanted.queues]
    return (
        len(names) <= MAX_FILTERS
        and all(0 < len(name) <= MAX_NAME_LENGTH for name in names)
        and len("".join(names).encode(errors="replace")) <= _FILTER_BYTES
    )
