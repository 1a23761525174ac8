"""Asking things of a pool and following one's work, for the commands and the Python client."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from berth.client import requests as asking
from berth.client.decisions import decisions_span
from berth.client.requests import Receipt, Request, Requester, refusals
from berth.client.submissions import tasks_of
from berth.client.tracker import Tracker, is_rejection
from berth.client.values import Result
from berth.log.base import Log, LogError
from berth.model import topics
from berth.model.replies import Cause


class Producer:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.tracker = Tracker(log)
        self._requesters: dict[str | None, Requester] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """The log stays open."""
        await self.tracker.close()
        for requester in self._requesters.values():
            await requester.close()

    async def ask(self, requests: Sequence[Request]) -> list[Receipt]:
        """Send requests that are all of one tenant, or of none, and wait briefly for answers."""
        if not requests:
            return []
        tenant = topics.tenant_of(requests[0].topic)
        if tenant not in self._requesters:
            self._requesters[tenant] = Requester(self.log, tenant)
        return await self._requesters[tenant].ask(requests)

    async def submit(self, requests: Sequence[Request]) -> list[Receipt]:
        """As `ask`. The tracker then tells these submissions from other uses of their ids."""
        may_clash = not all(request.has_new_id for request in requests)
        offset = await self.decisions_end() if may_clash else 0
        receipts = await self.ask(requests)
        # Once the caller knows that an id is another's, waiting for it is waiting for that.
        others = {id for id, answer in refusals(receipts).items() if not is_rejection(answer)}
        for request, receipt in zip(requests, receipts, strict=True):
            if request.id not in others and (request.indexes or not request.has_new_id):
                self.tracker.note(request, receipt, offset or 0)
        return receipts

    async def submit_tasks(self, request: Request) -> list[Receipt]:
        """For a caller that knows an array only by its tasks' ids.

        If the array's id is taken they go one by one, so that a sweep can be added to.
        """
        receipts = await self.submit([request])
        is_taken = any(answer.reason is Cause.ID_IN_USE for answer in refusals(receipts).values())
        if is_taken and request.indexes and (tasks := tasks_of(request)):
            return await self.submit(tasks)
        return receipts

    async def decisions_end(self) -> int | None:
        """None for a producer that has no right to read the decisions."""
        try:
            return (await decisions_span(self.log)).end
        except LogError:
            return None

    async def reception(self, receipt: Receipt) -> Result | bool:
        """Where no answer can come: a submission's rejection, or whether it was queued."""
        if not receipt.is_expected and await self.decisions_end():
            with suppress(TimeoutError, LogError):
                async with asyncio.timeout(asking.PATIENCE_SECONDS):
                    return await self.tracker.reception(receipt.id) or True
        return False
