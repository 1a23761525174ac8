"""Asking things of a pool and following one's work, for the commands and the Python client."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from berth.client.producing import requests
from berth.client.producing.requests import Receipt, Request, refusals
from berth.client.producing.submissions import tasks_of
from berth.client.producing.tracker import BaseTracker, is_rejection
from berth.client.target import Server, Target
from berth.client.values import Result
from berth.log.base import LogError
from berth.model.decisions import ConfigAccepted, ConfigRejected
from berth.model.events import ConfigApplied, Event
from berth.model.replies import Answered, Cause

ConfigDecision = ConfigAccepted | ConfigRejected


class Identity(NamedTuple):
    user: str | None
    # Whether others' work is closed to this user. On the bus it never is.
    is_confined: bool = False


class BaseProducer(ABC):
    """What is the same on the bus and through a server. It connects on first use."""

    tracker: BaseTracker

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def identity(self) -> Identity: ...

    @abstractmethod
    async def decisions_end(self) -> int | None:
        """0 if nothing has been decided. None for a producer that has no right to know."""

    @abstractmethod
    async def ask(self, requests: Sequence[Request]) -> list[Receipt]:
        """Send requests that are all of one tenant, or of none, and wait briefly for answers."""

    @abstractmethod
    async def publish(
        self, events: Sequence[tuple[Event, bytes]], tenant: str | None
    ) -> dict[int, Answered]:
        """Send events as they were written. Returns the refusals that a server saw, by place."""

    @abstractmethod
    async def apply(self, event: ConfigApplied, seconds: float) -> ConfigDecision | None:
        """Send a config, and wait so long for the decision about it."""

    @abstractmethod
    async def rerun(
        self, id: str, tenant: str | None, new_id: str | None, after: Sequence[Mapping[str, Any]]
    ) -> Request:
        """The submission that would run `id` again. `after` takes the place of its dependencies."""

    async def submit(self, requests: Sequence[Request]) -> list[Receipt]:
        """As `ask`. The tracker then tells these submissions from other uses of their ids."""
        may_clash = not all(request.has_new_id for request in requests)
        mark = await self.decisions_end() if may_clash else 0
        receipts = await self.ask(requests)
        refused = refusals(receipts)
        for request, receipt in zip(requests, receipts, strict=True):
            if answer := refused.get(request.id):
                # Once the caller knows that an id is another's, waiting for it is waiting for
                # that. What a server rejects leaves no decision, and so only the answer tells.
                matters = is_rejection(answer)
            else:
                matters = bool(request.indexes) or not request.has_new_id
            if matters:
                self.tracker.note(request, receipt, mark or 0)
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

    async def reception(self, receipt: Receipt) -> Result | bool:
        """Where no answer can come: a submission's rejection, or whether it was queued."""
        if not receipt.is_expected and await self.decisions_end():
            with suppress(TimeoutError, LogError):
                async with asyncio.timeout(requests.PATIENCE_SECONDS):
                    return await self.tracker.reception(receipt.id) or True
        return False


def producer_for(target: Target) -> BaseProducer:
    # Imported here, as each builds on this module, and only a server needs an HTTP client.
    if isinstance(target, Server):
        from berth.client.producing.remote_producer import RemoteProducer

        return RemoteProducer(target)
    from berth.client.producing.bus_producer import BusProducer

    return BusProducer(target.open(), closes_log=True)
