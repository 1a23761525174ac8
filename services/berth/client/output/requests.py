"""Hearing the requests for output, as an agent or the bridge."""

import asyncio
from collections.abc import AsyncGenerator
from time import monotonic

from berth.log.base import Log, LogError, LogUnavailable, Record, ends_of
from berth.model.topics import OUTPUT, OUTPUT_REQUESTS
from berth.runtime.logs import Logger

_BATCH = 200
_BATCH_BYTES = 2 << 20
_ASKED_SECONDS = 30.0
_OUTAGE_SECONDS = 1.0
_BYSTANDER_SECONDS = 0.5
_REFUSED_SECONDS = 10.0


async def follow_requests(
    log: Log, logger: Logger, node: str | None = None
) -> AsyncGenerator[list[Record]]:
    """For ever, but only those that are written while it reads: nobody waits for the others."""
    has_warned, key, asked_until = False, node and node.encode(), 0.0
    while True:
        try:
            # This also makes the topics, where that is allowed.
            if problem := (await log.unwritable([OUTPUT_REQUESTS, OUTPUT])).get(OUTPUT):
                raise LogError(problem)
            async with log.follow(
                [OUTPUT_REQUESTS], ends_of(await log.spans(OUTPUT_REQUESTS))
            ) as reader:
                if has_warned:
                    has_warned = False
                    logger.info("jobs' output can be read from other machines")
                while True:
                    records = await reader.poll(_BATCH, 60, max_bytes=_BATCH_BYTES)
                    if mine := [record for record in records if key in (None, record.key)]:
                        asked_until = monotonic() + _ASKED_SECONDS
                        yield mine
                    elif len(records) < _BATCH and monotonic() > asked_until:
                        # Or a whole fleet would wake for each request to one of its nodes.
                        await asyncio.sleep(_BYSTANDER_SECONDS)
        except LogUnavailable:  # The service tells of an outage.
            await asyncio.sleep(_OUTAGE_SECONDS)
        except LogError as error:
            if not has_warned:
                has_warned = True
                logger.warning(
                    "jobs' output cannot be read from other machines: have an administrator add "
                    "the topics and the ACLs that `berth init --print` shows",
                    cause=str(error),
                )
            await asyncio.sleep(_REFUSED_SECONDS)
