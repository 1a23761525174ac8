"""Chooses who should lead, through a Kafka group. Only the producer's fencing makes that safe.

Each member says, when it joins, in which generation it won, if it leads. The member
that assigns chooses that one again, so a newcomer never displaces a live leader.
"""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from aiokafka import errors

from berth.log.base import LogUnavailable
from berth.log.kafka.addresses import Address
from berth.log.kafka.cluster import GROUP, Cluster
from berth.log.kafka.connections import REQUEST_SECONDS
from berth.log.kafka.internals import (
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    SyncGroupRequest,
)

# The least that a broker allows by default. It is doubled until this broker accepts it.
_SESSION_MS = 6000
_LONGEST_SESSION_MS = 96_000
_HEARTBEAT_SECONDS = 0.3
_LEAVE_SECONDS = 2.0
_LONE_BROKER_SECONDS = 1.5
_PROTOCOL_TYPE, _PROTOCOL = "berth", "seat-v1"
# What the winner is assigned. Older members know this and the protocol by these very names.
_LEADER = b"seat"


class Candidate:
    """Has a thread of its own, to send heartbeats even while a step keeps the event loop."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        self._member = _Member(cluster.copy(), group)
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._member.take_part())
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()
        threading.Thread(target=self._run, name="berth-leadership", daemon=True).start()

    @property
    def is_leader(self) -> bool:
        return not self._task.done()

    async def win(self) -> None:
        await asyncio.wrap_future(self._member.won)

    async def withdraw(self) -> None:
        with suppress(RuntimeError):  # The loop has closed already.
            self._loop.call_soon_threadsafe(self._task.cancel)
        await asyncio.wrap_future(self._ended)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(asyncio.wait([self._task]))
            error = None if self._task.cancelled() else self._task.exception()
            if error and not self._member.won.done():
                self._member.won.set_exception(error)
            self._loop.run_until_complete(self._member.leave())
        finally:
            self._loop.close()
            self._ended.set_result(None)


class _Member:
    def __init__(self, cluster: Cluster, group: str) -> None:
        self.won: Future[None] = Future()
        self.won.set_running_or_notify_cancel()
        self._cluster = cluster
        self._group = group
        self._doing = f"join the group {group}"
        self._coordinator: Address | None = None
        self._session_ms = _SESSION_MS
        self._id = ""
        # None while it has to join.
        self._generation: int | None = None
        self._won_in: int | None = None
        self._is_deposed = False

    async def take_part(self) -> None:
        """Returns once leadership has been won and lost."""
        await self._cluster.describe([])
        failing_since = None
        while not self._is_deposed:
            try:
                await (self._join() if self._generation is None else self._beat(self._generation))
                failing_since = None
            except LogUnavailable:
                self._coordinator = None
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > self._patience():
                    raise
                await asyncio.sleep(0.1)

    def _patience(self) -> float:
        if self._won_in is None or self._cluster.can_fail_over:
            return self._cluster.patience
        # A lone broker that restarts can leave a transaction hanging, which only a new term
        # mends. So a leader holds on for less time than any restart takes.
        return _LONE_BROKER_SECONDS

    async def leave(self) -> None:
        connections = self._cluster.connections
        # On a new connection, in case a join is still waiting on the old one.
        connections.close()
        with suppress(Exception):  # Failing this, another leads when the session runs out.
            async with asyncio.timeout(_LEAVE_SECONDS):
                if self._id:
                    await self._send(LeaveGroupRequest(self._group, self._id))
        connections.close()
        await asyncio.sleep(0.001)  # Lets the sockets close before the loop does.

    async def _beat(self, generation: int) -> None:
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        request = HeartbeatRequest(self._group, generation, self._id)
        self._accept((await self._send(request, self._session_ms / 2000)).error_code)

    async def _join(self) -> None:
        claim = b"" if self._won_in is None else self._won_in.to_bytes(4)
        session = self._session_ms
        # Both answers wait for the other members, for as long as a dead one's session lasts.
        seconds = session / 1000 + REQUEST_SECONDS
        request = JoinGroupRequest(
            self._group, session, session, self._id, None, _PROTOCOL_TYPE, [(_PROTOCOL, claim)]
        )
        joined = await self._send(request, seconds)
        self._id = joined.member_id or self._id
        if not self._accept(joined.error_code):
            return
        assignments = []
        if joined.leader_id == self._id:
            _, chosen = max((member[-1], member[0]) for member in joined.members)
            assignments = [(id, _LEADER if id == chosen else b"") for id, *_ in joined.members]
        synced = await self._send(
            SyncGroupRequest(self._group, joined.generation_id, self._id, None, assignments),
            seconds,
        )
        if not self._accept(synced.error_code):
            return
        self._generation = joined.generation_id
        if synced.member_assignment != _LEADER:
            self._is_deposed = self._won_in is not None
        elif self._won_in is None:
            self._won_in = joined.generation_id
            self.won.set_result(None)

    def _accept(self, code: int) -> bool:
        """Whether a request succeeded. If it did not, the member will join again."""
        match errors.for_code(code):
            case errors.NoError:
                return True
            case errors.UnknownMemberIdError:
                self._id = ""
                self._is_deposed = self._won_in is not None
            case errors.InvalidSessionTimeoutError if self._session_ms < _LONGEST_SESSION_MS:
                self._session_ms *= 2
            case (
                errors.RebalanceInProgressError
                | errors.IllegalGenerationError
                | errors.MemberIdRequired
            ):
                pass
            case _:
                self._cluster.check(code, self._doing)
        self._generation = None
        return False

    async def _send(self, request: Any, seconds: float = REQUEST_SECONDS) -> Any:
        cluster = self._cluster
        if self._coordinator is None:
            self._coordinator = await cluster.coordinator(GROUP, self._group, self._doing)
        return await cluster.send(self._coordinator, request, seconds)
