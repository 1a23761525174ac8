"""Decisions into a log, and an index of them."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

from msgspec.structs import replace

from berth.client.history.index import History
from berth.model.history import BillQuery
from berth.model.listings import WorkloadQuery
from berth.wire.codec import decode_decision, encode

HOUR = 3600
NOW = 2 * 10**12


async def publish(bus, decisions):
    values = [each if isinstance(each, bytes) else encode(each) for each in decisions]
    async with bus.open() as log:
        await log.publish({"decisions": [(b"key", value) for value in values]})


@asynccontextmanager
async def indexed(bus, path=None, **options):
    """A feed that has caught up, and does not follow."""
    async with bus.open() as log:
        with closing(History(log, path, **options)) as feed:
            await feed.catch_up()
            yield feed


@asynccontextmanager
async def following(bus, path=None):
    async with bus.open() as log:
        with closing(History(log, path)) as feed:
            task = asyncio.create_task(feed.follow())
            try:
                yield feed
            finally:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task


def listed(feed, **query):
    """The rows of all pages."""
    items, cursor = [], None
    while True:
        page = feed.finished(WorkloadQuery(**query, cursor=cursor))
        items += page.items
        if (cursor := page.next) is None:
            return items


def ids(feed, **query):
    return [item.id for item in listed(feed, **query)]


async def bill(feed, *by, config=None, now=NOW, **query):
    async def today():
        return config

    return await feed.bill(BillQuery(by=by, **query), now, today)


def change_last(stream, **fields):
    stream[-1] = replace(stream[-1], **fields)
    return stream


def decisions_of(pool):
    return [decode_decision(encode(each)) for each in pool.decisions]


def contents(path):
    """All that an index holds, but for how SQLite has laid it out."""
    tables = "head", "live", "finished", "alike", "blocks", "grants", "runs", "prices", "usage"
    with closing(sqlite3.connect(path)) as database:
        return {
            table: sorted(database.execute(f"SELECT * FROM {table}"), key=repr) for table in tables
        }
