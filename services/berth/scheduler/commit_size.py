"""How many bytes a commit should carry, learnt from how long the last ones took."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

_TARGET_SECONDS = 1.0
_LEAST_BYTES = 128 << 10
_FIRST_BYTES = 1 << 20
# Slowly, since a broker's quota lets a burst through and only then makes us wait for it.
_GROWTH = 1.25


class CommitSize:
    """It outlives a term, or a commit that ran out of time would be tried again as it was."""

    def __init__(self, most_bytes: int) -> None:
        self._most = most_bytes
        self._least = min(_LEAST_BYTES, most_bytes)
        self.bytes = min(_FIRST_BYTES, most_bytes)

    @property
    def part_bytes(self) -> int:
        """For each of a step's inputs, a round's decisions, and the statuses.

        The first two are written twice: to the journal and the state, and to the decisions and
        the admissions.
        """
        return max(1, self.bytes // 4)

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        """Learn from a commit of `size` bytes. One that failed at once says nothing of its size."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            yield
        except Exception:
            if loop.time() - began > _TARGET_SECONDS:
                self.bytes = self._least
            raise
        seconds = loop.time() - began
        if seconds > _TARGET_SECONDS:
            affordable = int(size * _TARGET_SECONDS / seconds)
            self.bytes = max(self._least, min(self.bytes, affordable))
        elif seconds < _TARGET_SECONDS / 2 and size > self.bytes / 2:
            self.bytes = min(self._most, int(self.bytes * _GROWTH))
