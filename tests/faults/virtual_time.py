"""An event loop that jumps to its next timer instead of waiting for it."""

import asyncio
import random
import selectors

from berth.log.machine import Machine
from berth.runtime.context import Context

EPOCH_MILLIS = 1_767_225_600_000


class _Jump(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Every task waits, and no timer is left to wake one."
        # Time passes even for a busy loop, so that one that spins meets its deadline.
        self.now += max(timeout, 0.00005)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jump = _Jump()
        super().__init__(self._jump)

    def time(self):
        return self._jump.now


def virtual_uptime():
    return int(asyncio.get_running_loop().time() * 1000)


def virtual_clock():
    return EPOCH_MILLIS + virtual_uptime()


class Host:
    """A machine with clocks of its own, which a test may set, and which it may put to sleep."""

    def __init__(self, name="host", *, ahead=0):
        self.name, self.ahead = name, ahead
        self.slept = self.boots = 0
        self._booted = -1000 * sum(name.encode())

    def reboot(self):
        self.boots += 1
        self._booted = virtual_uptime() + self.slept

    def clock(self):
        return virtual_clock() + self.slept + self.ahead

    def uptime(self):
        return virtual_uptime() + self.slept - self._booted

    def context(self, service, pool):
        machine = Machine(self.name, f"{self.name}-{self.boots}")
        return Context(service, pool, self.clock, self.uptime, machine)


def run_in_virtual_time(coroutine):
    """Every run has the same jitter in its retries, and so can be repeated."""
    before = random.getstate()
    random.seed(0)
    try:
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(coroutine)
    finally:
        random.setstate(before)
