"""The pool's time: it runs with elapsed time, and jumps to the clock when that is set."""

from berth.runtime.context import Context
from berth.scheduler.recovery import Replica
from berth.store.state import ClockMark

# A smaller difference is taken as it comes, and no limit is any the wiser.
_STEP_MILLIS = 500
# With no uptime in common, this much between two leaders is put down to the takeover.
_TAKEOVER_MILLIS = 30_000
_WATCHED_TAKEOVER_MILLIS = 2000
_READING_MILLIS = 20


class PoolClock:
    def __init__(self, context: Context, replica: Replica) -> None:
        self._context = context
        machine, last = context.machine, replica.head.clock
        wall, uptime = self._read()
        # The pool's time less the uptime. Only setting the clock changes that.
        self._offset = wall - uptime
        self._cause = "the clock was set"
        if last is None:
            self._offset = max(wall, replica.engine.now) - uptime
        elif machine.boot and last.boot == machine.boot and last.uptime <= uptime:
            self._offset = last.time - last.uptime
        else:
            # A clock that is ahead looks just like a long downtime. Only the first would end work
            # early, so we count no more time than we saw pass, unless the clock is the same one.
            proven = last.time + uptime - replica.heard
            slack = _WATCHED_TAKEOVER_MILLIS if replica.is_prompt else _TAKEOVER_MILLIS
            if wall < proven or (wall > proven + slack and last.host != machine.host):
                self._offset = proven - uptime
                self._cause = f"this clock does not go on from the last leader's, on {last.host}"

    def now(self) -> int:
        """It does not follow a step of the clock until `take_step` has told of it."""
        wall, uptime = self._read()
        return wall if abs(wall - uptime - self._offset) < _STEP_MILLIS else uptime + self._offset

    def take_step(self) -> int:
        """The milliseconds by which the pool's time has to move, to be the clock's again."""
        wall, uptime = self._read()
        step = wall - uptime - self._offset
        cause, self._cause = self._cause, "the clock was set"
        if abs(step) < _STEP_MILLIS:
            return 0
        self._offset += step
        self._context.logger.warning(
            f"{cause}: the pool's time moves to it, and limits count only elapsed time",
            seconds=step / 1000,
        )
        return step

    def mark(self) -> ClockMark:
        uptime, machine = self._context.uptime(), self._context.machine
        return ClockMark(uptime + self._offset, uptime, machine.host, machine.boot)

    def _read(self) -> tuple[int, int]:
        """Both clocks at one instant. A pause between the two would pass for a step."""
        while True:
            before, wall = self._context.uptime(), self._context.clock()
            if self._context.uptime() - before < _READING_MILLIS:
                return wall, before
