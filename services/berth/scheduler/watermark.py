"""When timers may fire. Silence is evidence only if we were listening, and have read it all."""

import asyncio
from typing import NamedTuple

from berth.log.base import Positions
from berth.runtime.context import Clock
from berth.scheduler.clock import PoolClock
from berth.scheduler.inbox import Inbox

# A gap this long in our own work means that the process or the broker was away.
ABSENCE_MILLIS = 3000

_LONGEST_POLL_SECONDS = 0.25
_SHORTEST_POLL_SECONDS = 0.005
# Asking for the ends is a round trip, and thousands of timers may fall due in a second.
_MARK_EVERY_SECONDS = 0.025
# For how long steps keep to the time of a mark while the inputs are read up to it.
_MARK_LIFE_SECONDS = 1.0


class _Mark(NamedTuple):
    """All that was written before `time` lies before `ends`."""

    time: int
    ends: Positions
    expires: float


class Watermark:
    """Gives each step its time, and says whether the inputs have been read up to that time."""

    def __init__(self, inbox: Inbox, clock: PoolClock, uptime: Clock) -> None:
        self._inbox = inbox
        self._clock = clock
        self._uptime = uptime
        self._loop = asyncio.get_running_loop()
        self._mark: _Mark | None = None
        self._next_mark = self._loop.time()
        self._last_seen = uptime()
        self._absent = True

    async def poll_timeout(self, deadline: int | None, engine_now: int) -> float:
        """The seconds for which to wait for input, given the engine's next deadline."""
        mark = self._mark
        if mark and (deadline is None or deadline > mark.time or self._loop.time() > mark.expires):
            mark = self._mark = None
        now = max(self._clock.now(), engine_now)
        if self._absent:
            return 0
        if deadline is None or deadline > now:
            until_due = _LONGEST_POLL_SECONDS if deadline is None else (deadline - now) / 1000
            return min(until_due, _LONGEST_POLL_SECONDS)
        if mark is None:
            if self._loop.time() < self._next_mark:
                return _SHORTEST_POLL_SECONDS
            ends = await self._inbox.evidence_ends()
            mark = self._mark = _Mark(now, ends, self._loop.time() + _MARK_LIFE_SECONDS)
            self._next_mark = self._loop.time() + _MARK_EVERY_SECONDS
        return 0 if self._inbox.reached(mark.ends) else _SHORTEST_POLL_SECONDS

    def step_time(self, engine_now: int) -> tuple[int, bool]:
        """The `now` and `timers` of the next step."""
        if self._mark is None:
            return max(self._clock.now(), engine_now), False
        return self._mark.time, self._inbox.reached(self._mark.ends)

    def note_clock_step(self) -> None:
        self._mark = None

    def note_absence(self) -> None:
        self._absent = True

    def note_return(self) -> None:
        """Restarting a large pool's timers takes time, which must not start them all over."""
        self._last_seen = self._uptime()

    def note_presence(self) -> None:
        """We are at work. Any gap since we last were is an absence."""
        now = self._uptime()
        self._absent |= now - self._last_seen > ABSENCE_MILLIS
        self._last_seen = now

    def take_absence(self) -> bool:
        """Whether we have been away since the last call, as we were before the first."""
        self.note_presence()
        absent, self._absent = self._absent, False
        if absent:
            self._mark = None
        return absent
