"""What the scheduler decided, as a stream."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from weakref import WeakKeyDictionary

from aiohttp import web

from berth.client.decisions import TYPE_NAMES, DecisionFilter, DecisionsExpired
from berth.model.decisions import Decision
from berth.model.errors import BerthError
from berth.model.following import DecisionQuery, LatestDecision
from berth.server.backend import Backend
from berth.server.decision_feed import DecisionFeed, read_lines
from berth.server.limits import TooMany
from berth.server.routing import Access, Call, HttpError, Routes

MAX_STREAMS = 8

routes = Routes()

_feeds: WeakKeyDictionary[Backend, DecisionFeed] = WeakKeyDictionary()
# By user.
_streams: Counter[str] = Counter()


@routes.add("GET", "/decisions/latest", Access.USER, reply=LatestDecision)
async def get_latest_decision(call: Call) -> LatestDecision:
    """The `seq` of the latest decision."""
    return LatestDecision(pool=call.backend.log.pool, seq=call.backend.mirror.engine.seq)


@routes.add("GET", "/decisions", Access.USER, query=DecisionQuery, reply=Decision, is_stream=True)
async def stream_decisions(call: Call) -> web.StreamResponse:
    """The decisions in order, each once. To resume, ask again from the last `seq` plus 1.

    A payload is null unless you are its owner or an admin. 410 if `fromSeq` has expired.
    A user may have 8 of these streams open.
    """
    query, user = call.query(DecisionQuery), call.caller.user
    if unknown := set(query.type).difference(TYPE_NAMES):
        raise BerthError(f"no decision has the type {min(unknown)}: use {', '.join(TYPE_NAMES)}")
    if _streams[user] >= MAX_STREAMS:
        raise TooMany(f"you have {MAX_STREAMS} streams of decisions open, which is the limit")
    _streams[user] += 1
    try:
        return await call.stream(_chosen(call, query))
    except DecisionsExpired as error:
        raise HttpError(410, str(error)) from None
    finally:
        _streams[user] -= 1
        if not _streams[user]:
            del _streams[user]


async def _chosen(call: Call, query: DecisionQuery) -> AsyncGenerator[list[bytes]]:
    backend, caller = call.backend, call.caller
    wanted = DecisionFilter(query.id, query.queue, query.type)
    # A stream that resumes has not seen which of them are arrays.
    wanted.arrays.update(id for id in query.id if (it := backend.history.find(id)) and it.indexes)
    if query.follow:
        feed = _feeds.setdefault(backend, DecisionFeed(backend.log))
        next_seq = backend.mirror.engine.seq + 1
        source = feed.follow(next_seq if query.from_seq is None else query.from_seq)
    else:
        source = read_lines(backend.log, query.from_seq or 0, follow=False)
    async with aclosing(source):
        async for lines in source:
            async with call.allowance.turn:
                chosen = [line.shown_to(caller) for line in lines if wanted(line.decision)]
                await asyncio.sleep(0)
            if chosen or call.streamed is None:
                yield chosen
