"""An event loop that jumps to its next timer instead of waiting for it."""

import asyncio
import selectors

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


def virtual_clock():
    return EPOCH_MILLIS + int(asyncio.get_running_loop().time() * 1000)


def run_in_virtual_time(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)
