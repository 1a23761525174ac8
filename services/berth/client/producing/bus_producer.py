"""Asking things of a pool on its bus."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

from berth.client.decisions.reading import decisions_span, follow_records, read_decision
from berth.client.producing.bus_tracker import BusTracker
from berth.client.producing.producer import BaseProducer, ConfigDecision, Identity
from berth.client.producing.requests import Receipt, Request, Requester
from berth.client.producing.submissions import own_name
from berth.log.base import Log, LogError, Message
from berth.model import topics
from berth.model.events import ConfigApplied, Event
from berth.model.replies import Answered
from berth.wire.codec import encode


class BusProducer(BaseProducer):
    tracker: BusTracker

    def __init__(self, log: Log, *, closes_log: bool = False) -> None:
        self.log = log
        self.tracker = BusTracker(log)
        self._closes_log = closes_log
        self._requesters: dict[str | None, Requester] = {}

    async def close(self) -> None:
        await self.tracker.close()
        for requester in self._requesters.values():
            await requester.close()
        if self._closes_log:
            await self.log.close()

    async def identity(self) -> Identity:
        return Identity(own_name())

    async def decisions_end(self) -> int | None:
        try:
            return (await decisions_span(self.log)).end
        except LogError:
            return None

    async def ask(self, requests: Sequence[Request]) -> list[Receipt]:
        if not requests:
            return []
        tenant = topics.tenant_of(requests[0].topic)
        if tenant not in self._requesters:
            self._requesters[tenant] = Requester(self.log, tenant)
        return await self._requesters[tenant].ask(requests)

    async def publish(
        self, events: Sequence[tuple[Event, bytes]], tenant: str | None
    ) -> dict[int, Answered]:
        batch: dict[str, list[Message]] = {}
        for event, data in events:
            batch.setdefault(topics.topic_of(event, tenant), []).append(
                (topics.key_of(event), data)
            )
        await self.log.publish(batch)
        return {}

    async def apply(self, event: ConfigApplied, seconds: float) -> ConfigDecision | None:
        end = (await decisions_span(self.log)).end if seconds else None
        await self.publish([(event, encode(event))], None)
        if end is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return await self._decision_about(event, end)
        return None

    async def rerun(
        self, id: str, tenant: str | None, new_id: str | None, after: Sequence[Mapping[str, Any]]
    ) -> Request:
        from berth.client.producing.reruns import rerun, run_in_decisions

        run = await run_in_decisions(self.log, self.tracker, tenant, id)
        return await rerun(self.log, run, tenant, new_id, after)

    async def _decision_about(self, event: ConfigApplied, offset: int) -> ConfigDecision:
        async with aclosing(follow_records(self.log, offset)) as batches:
            while True:
                for record in await anext(batches):
                    found = read_decision(record) if record.key is None else None
                    if isinstance(found, ConfigDecision) and found.request_id == event.request_id:
                        return found
