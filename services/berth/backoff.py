"""The one policy for trying again."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import tenacity

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def _ignore(_: Exception) -> None:
    pass


class Backoff(NamedTuple):
    """Exponential backoff with jitter, in seconds.

    Each pause is random, between `first` and a limit that doubles from `first` up to `longest`.
    """

    first: float
    longest: float

    def pauses(self) -> Iterator[float]:
        """Without end, for a loop that decides for itself when to go on."""
        wait, state = self._wait(), tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        while True:
            yield wait(state)
            state.prepare_for_next_attempt()

    async def retry(
        self,
        call: Callable[[], Awaitable[T]],
        on: type[E] | tuple[type[E], ...],
        *,
        seconds: float = math.inf,
        on_failure: Callable[[E], None] = _ignore,
    ) -> T:
        """Repeat `call` while it raises `on`, until the pauses add up to `seconds`.

        Counting pauses, and not the clock, a process that was suspended does not give up on waking.
        `on_failure` sees each error that is to be retried, and may raise to give up.
        """
        # Most calls succeed, and on hot paths they cannot afford tenacity's bookkeeping.
        try:
            return await call()
        except on as error:
            on_failure(error)
        await asyncio.sleep(self.first)

        async def attempt() -> T:  # tenacity would not await what a lambda returns.
            return await call()

        return await tenacity.AsyncRetrying(**self._options(on, seconds, on_failure))(attempt)

    def retry_blocking(
        self, call: Callable[[], T], on: type[Exception], *, seconds: float = math.inf
    ) -> T:
        """As `retry`, for a thread."""
        try:
            return call()
        except on:
            time.sleep(self.first)
        return tenacity.Retrying(**self._options(on, seconds, _ignore))(call)

    def _wait(self) -> tenacity.wait_random_exponential:
        return tenacity.wait_random_exponential(self.first, max=self.longest, min=self.first)

    def _options(
        self, on: type[E] | tuple[type[E], ...], seconds: float, on_failure: Callable[[E], None]
    ) -> dict[str, Any]:
        return {
            "retry": tenacity.retry_if_exception_type(on),
            "wait": self._wait(),
            "stop": lambda state: self.first + state.idle_for >= seconds,
            "before_sleep": lambda state: on_failure(state.outcome.exception()),
            "reraise": True,
        }


class Outage:
    """Paces the tries to reach a peer, and tells once that it is away and once that it is back."""

    _BACKOFF = Backoff(0.1, 3.0)

    def __init__(self, began: Callable[[Exception], None], ended: Callable[[float], None]) -> None:
        """`ended` is given the outage's length in seconds."""
        self._began, self._ended = began, ended
        self._since: float | None = None
        self._pauses = self._BACKOFF.pauses()

    async def pause(self, error: Exception) -> None:
        if self._since is None:
            self._since = asyncio.get_running_loop().time()
            self._began(error)
        await asyncio.sleep(next(self._pauses))

    def end(self) -> None:
        if self._since is not None:
            self._ended(asyncio.get_running_loop().time() - self._since)
            self._since, self._pauses = None, self._BACKOFF.pauses()
