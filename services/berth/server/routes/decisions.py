"""What the scheduler decided, and its rounds, as streams."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from weakref import WeakKeyDictionary

from aiohttp import web

from berth.client.decisions.reading import TYPE_NAMES, DecisionFilter, DecisionsExpired
from berth.client.queries.rounds import search_rounds
from berth.log.base import LogError
from berth.model import topics
from berth.model.decisions import Decision
from berth.model.errors import BerthError
from berth.model.following import DecisionQuery, LatestDecision, RoundQuery
from berth.model.rounds import RoundReport
from berth.server.backend import Backend
from berth.server.decision_feed import DecisionFeed, read_lines
from berth.server.readers import SEARCHES, STREAMS, take_turn
from berth.server.routing import Access, Call, HttpError, Routes
from berth.wire.codec import encode

routes = Routes()

_feeds: WeakKeyDictionary[Backend, DecisionFeed] = WeakKeyDictionary()


@routes.add("GET", "/decisions/latest", Access.USER, reply=LatestDecision)
async def get_latest_decision(call: Call) -> LatestDecision:
    """The `seq` of the latest decision."""
    log, seq, has_replies = call.backend.log, call.backend.mirror.engine.seq, False
    with suppress(LogError):
        has_replies = bool(await log.spans(topics.REPLIES))
    return LatestDecision(pool=log.pool, seq=seq, has_replies=has_replies)


@routes.add("GET", "/decisions", Access.USER, query=DecisionQuery, reply=Decision, is_stream=True)
async def stream_decisions(call: Call) -> web.StreamResponse:
    """The decisions in order, each once. To resume, ask again from the last `seq` plus 1.

    A payload is null unless you are its owner or an admin. 410 if `fromSeq` has expired.
    A user may have 8 of these streams open.
    """
    query = call.query(DecisionQuery)
    if unknown := set(query.type).difference(TYPE_NAMES):
        raise BerthError(f"no decision has the type {min(unknown)}: use {', '.join(TYPE_NAMES)}")
    try:
        with STREAMS.open_for(call):
            return await call.stream(_chosen(call, query))
    except DecisionsExpired as error:
        raise HttpError(410, str(error)) from None


@routes.add("GET", "/rounds", Access.USER, query=RoundQuery, reply=RoundReport, is_stream=True)
async def stream_rounds(call: Call) -> web.StreamResponse:
    """Reports of recent scheduling rounds, newest first."""

    async def lines(query: RoundQuery) -> AsyncGenerator[list[bytes]]:
        yield []
        async with aclosing(search_rounds(call.backend.log, query)) as reports:
            async for report in reports:
                await take_turn(call)
                if report:
                    yield [encode(report)]

    with SEARCHES.open_for(call):
        return await call.stream(lines(call.query(RoundQuery)))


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
