"""What one caller may take of a server."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from time import monotonic

from berth.model.errors import BerthError

MAX_OPEN_REQUESTS = 64
BURST_SECONDS = 5
# So many of either count as one more request.
BYTES_A_REQUEST = 64 << 10
EVENTS_A_REQUEST = 50

# A caller may have so many open, however full the server is.
_ALWAYS_OPEN = 4
_REMEMBERED_CALLERS = 10_000


class TooMany(BerthError):
    def __init__(self, message: str, seconds: float = 1) -> None:
        super().__init__(message)
        self.retry_after = ceil(seconds)


class Allowance:
    """A token bucket. What a request turns out to cost is charged later, and may leave a debt."""

    def __init__(self, rate: int) -> None:
        self.open = 0
        # Held while computing for this caller, so that others are answered in between.
        self.turn = asyncio.Lock()
        self._rate = rate
        self._tokens = float(rate * BURST_SECONDS)
        self._time = monotonic()

    def take(self) -> None:
        now, rate = monotonic(), self._rate
        self._tokens = min(self._tokens + (now - self._time) * rate, rate * BURST_SECONDS)
        self._time = now
        if self._tokens < 1:
            message = f"you are over the limit of {rate:,} requests a second: slow down"
            raise TooMany(message, (1 - self._tokens) / rate)
        self._tokens -= 1

    def charge(self, requests: float) -> None:
        self._tokens -= requests

    def charge_bytes(self, size: int) -> None:
        self.charge(size / BYTES_A_REQUEST)


class Limits:
    def __init__(self, rate: int, connections: int) -> None:
        self.open = 0
        self._rate = rate
        # The listener closes idle connections to make room, and needs them to be the majority.
        self._most_open = connections * 3 // 8
        self._allowances: OrderedDict[tuple[str, str], Allowance] = OrderedDict()

    def of(self, kind: str, name: str) -> Allowance:
        """A user's, or an address's for callers who have no name."""
        key, allowances = (kind, name), self._allowances
        if key in allowances:
            allowances.move_to_end(key)
        else:
            allowances[key] = Allowance(self._rate)
            if len(allowances) > _REMEMBERED_CALLERS:
                allowances.popitem(last=False)
        return allowances[key]

    @contextmanager
    def admit(self, allowance: Allowance) -> Iterator[None]:
        allowance.take()
        if allowance.open >= MAX_OPEN_REQUESTS:
            raise TooMany(f"you have {MAX_OPEN_REQUESTS} requests open, which is the limit")
        if self.open >= self._most_open and allowance.open >= _ALWAYS_OPEN:
            raise TooMany(f"the server has {self._most_open:,} requests open, which is its limit")
        allowance.open += 1
        self.open += 1
        try:
            yield
        finally:
            allowance.open -= 1
            self.open -= 1
