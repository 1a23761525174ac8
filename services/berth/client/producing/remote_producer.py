"""Asking things of a pool through a server."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from berth.client.decisions.reading import DecisionFilter
from berth.client.decisions.remote import follow_wanted, latest_decision
from berth.client.http import Connection, segment
from berth.client.producing.producer import BaseProducer, ConfigDecision, Identity
from berth.client.producing.remote_tracker import RemoteTracker
from berth.client.producing.requests import Receipt, Request
from berth.client.producing.submissions import submitted
from berth.client.target import Server
from berth.model import topics
from berth.model.api import MAX_BATCH_BYTES, MAX_BATCH_EVENTS, Answers, Caller
from berth.model.decisions import ConfigAccepted, ConfigRejected
from berth.model.errors import BerthError, Forbidden
from berth.model.events import ConfigApplied, Event
from berth.model.replies import Answered, Cause, Result
from berth.wire.codec import encode, raw_fields


class RemoteProducer(BaseProducer):
    def __init__(self, server: Server) -> None:
        self.has_topic = True
        self._connection = Connection(server)
        self.tracker = RemoteTracker(self._connection, self)

    async def close(self) -> None:
        await self.tracker.close()
        await self._connection.close()

    async def identity(self) -> Identity:
        caller: Caller = await self._connection.call("GET", "/me", Caller)
        return Identity(caller.user, is_confined=not caller.admin)

    async def decisions_end(self) -> int:
        return (await latest_decision(self._connection)).seq

    async def ask(self, requests: Sequence[Request]) -> list[Receipt]:
        answers = await self._send(request.data for request in requests)
        if not all(answers):
            self.has_topic = (await latest_decision(self._connection)).has_replies
        return Receipt.relayed(requests, answers, self)

    async def publish(
        self, events: Sequence[tuple[Event, bytes]], tenant: str | None
    ) -> dict[int, Answered]:
        answers = await self._send(_of_tenant(event, data, tenant) for event, data in events)
        return {at: it for at, it in enumerate(answers) if it and it.result is Result.REFUSED}

    async def apply(self, event: ConfigApplied, seconds: float) -> ConfigDecision | None:
        deadline, before = asyncio.get_running_loop().time() + seconds, await self.decisions_end()
        (answer,) = await self._send([encode(event)])
        if answer and answer.reason is Cause.NOT_ALLOWED:
            raise Forbidden(f"{answer.message}.\nNothing changed.")
        if seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(None if answer else deadline):
                    return await self._decision_about(event, answer, before)
        return None

    async def rerun(
        self, id: str, tenant: str | None, new_id: str | None, after: Sequence[Mapping[str, Any]]
    ) -> Request:
        path = f"/workloads/{segment(id)}/retry-submission"
        try:
            body = encode({"id": new_id, "after": after, "tenant": tenant})
        except (UnicodeEncodeError, TypeError) as error:
            raise BerthError(
                f"{id[:60]!a}: the new id or a dependency is not valid: {error}"
            ) from None
        fields: dict[str, Any] = await self._connection.call(
            "POST", path, dict[str, msgspec.Raw], body=body
        )
        for name in fields.keys() & {"id", "array"}:
            fields[name] = msgspec.json.decode(fields[name])
        return submitted(fields.pop("id"), tenant, fields, has_new_id=new_id is None)

    async def _send(self, events: Iterable[bytes]) -> list[Answered | None]:
        answers: list[Answered | None] = []
        for body in _bodies(events):
            answers += (await self._connection.call("POST", "/events", Answers, body=body)).answers
        return answers

    async def _decision_about(
        self, event: ConfigApplied, answer: Answered | None, before: int
    ) -> ConfigDecision:
        wanted = DecisionFilter(types=["config.accepted", "config.rejected"])
        first = (answer.after_seq if answer else before) + 1
        async with aclosing(follow_wanted(self._connection, first, wanted, follow=True)) as batches:
            while True:
                for found, _ in await anext(batches):
                    if isinstance(found, ConfigDecision) and (answer or _may_answer(found, event)):
                        return found


def _bodies(events: Iterable[bytes]) -> Iterator[bytes]:
    """Lists of events, each within the server's limits."""
    batch: list[bytes] = []
    size = 1
    for data in events:
        if batch and (len(batch) == MAX_BATCH_EVENTS or size + len(data) >= MAX_BATCH_BYTES):
            yield b"[%b]" % b",".join(batch)
            batch, size = [], 1
        batch.append(data)
        size += len(data) + 1
    if batch:
        yield b"[%b]" % b",".join(batch)


def _of_tenant(event: Event, data: bytes, tenant: str | None) -> bytes:
    """The field stands for the topic that it would go by on the bus."""
    if tenant is None or topics.topic_of(event, tenant) != topics.workloads_topic(tenant):
        return data
    return encode(raw_fields(data) | {"tenant": tenant})


def _may_answer(decision: ConfigAccepted | ConfigRejected, event: ConfigApplied) -> bool:
    """The server gave it a `requestId` of its own, which only an answer would have told."""
    if isinstance(decision, ConfigAccepted):
        follows = event.if_revision in (None, decision.revision - 1)
        return follows and encode(decision.config) == encode(event.config)
    return event.if_revision not in (None, decision.revision)
