"""A copy of the pool's state that keeps itself up to date, for a service that answers questions.

A *check* asks the log where the state ends, and is over once the copy has come that far. One runs
at a time, for all who were waiting when it began.
"""

import asyncio
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from berth.engine import Engine
from berth.log.base import Log, LogUnavailable, Reader
from berth.model.errors import BerthError
from berth.model.state import Facts
from berth.model.timetext import format_duration
from berth.runtime.clock import uptime, wall_clock
from berth.runtime.collector import collect_less_often
from berth.runtime.tasks import is_set_within, run_together
from berth.store.follower import Follower

_LOADING_SECONDS = 20.0
# Nobody waits for a check that has taken longer.
_OVERDUE_SECONDS = 3.0
_UNASKED_CHECK_SECONDS = 2.0
_NEW_POOL_SECONDS = 0.2
# A reader passes the offsets that hold no record without a word.
_LOOK_AGAIN_SECONDS = 0.02
# An idle leader commits every two seconds.
_SILENCE_MILLIS = 7000


class Mirror:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._follower = Follower(build=_build_aside)
        self._engine: Engine | None = None
        self._reader: Reader | None = None
        # How many checks have begun, and the number of the last that was completed.
        self._begun = self._completed = 0
        self._checking_since: float | None = None
        # What ended the last `follow`, until a check has been completed again.
        self._failure: BerthError | None = None
        self._wanted, self._taken, self._news = asyncio.Event(), asyncio.Event(), asyncio.Event()
        # When the copy was last known to be current, and for how long no leader had then committed.
        self.read_time = 0
        self._silence: int | None = None

    @property
    def is_loaded(self) -> bool:
        return self._engine is not None

    @property
    def engine(self) -> Engine:
        """As it was last seen, and always whole."""
        if self._engine is None:
            cause = self._failure or "try again shortly"
            raise LogUnavailable(f"the server has yet to read the pool's state: {cause}")
        return self._engine

    def warnings(self) -> list[str]:
        """Sentences on why the copy may not be what is really going on."""
        if self._failure or self._is_overdue():
            cause = "cannot reach the bus" if self._failure else "is waiting for the bus"
            age = format_duration(wall_clock() - self.read_time)
            return [f"The server {cause}, and shows the pool as it was {age} ago."]
        remedy = "Is `berth scheduler` or `berth up` running?"
        if self._silence is None:
            return [f"No scheduler has run the pool {self._log.pool} yet. {remedy}"]
        if self._silence > _SILENCE_MILLIS:
            silence = format_duration(self._silence)
            return [f"No scheduler has been at work for {silence}, so nothing is decided. {remedy}"]
        return []

    async def fresh(self) -> Engine:
        """With all that was committed before this call or, in an outage, as it was last seen.

        Use it before the next `await`.
        """
        wanted = self._begun + 1
        self._wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_OVERDUE_SECONDS if self._engine else _LOADING_SECONDS):
                while self._completed < wanted and not self._failure:
                    if self._engine and self._is_overdue():
                        break
                    await self._news.wait()
        return self.engine

    async def follow(self, connected: Callable[[], None]) -> None:
        """For ever, or until an outage. Call it again then."""
        follower = self._follower
        collect_less_often()  # A full collection stops a process with a large pool for seconds.
        try:
            while True:
                with self._check():
                    has_state = await follower.catch_up(self._log)
                    # Otherwise it may be halfway through loading, and we keep what we have.
                    if has_state:
                        self._take(follower.engine)
                    self._engine = self._engine or Engine(())
                connected()
                if has_state:
                    self._reader = None
                    await run_together(
                        follower.follow(self._log, self._note), self._keep_checking()
                    )
                else:
                    await is_set_within(self._wanted, _NEW_POOL_SECONDS)
        except BerthError as error:
            self._failure = error
            self._tell()
            raise

    def _take(self, engine: Engine) -> None:
        was_loaded_afresh = self._engine not in (None, engine) and self._silence is not None
        self._engine = engine
        if was_loaded_afresh:
            gc.collect()  # The last engine is full of cycles.

    def _note(self, reader: Reader) -> None:
        self._reader = reader
        self._taken.set()

    async def _keep_checking(self) -> None:
        while True:
            await is_set_within(self._wanted, _UNASKED_CHECK_SECONDS)
            with self._check():
                while (reader := self._reader) is None:
                    await self._until_taken()
                ends = await reader.ends()
                while not reader.reached(ends):
                    await self._until_taken()

    async def _until_taken(self) -> None:
        self._taken.clear()
        await is_set_within(self._taken, _LOOK_AGAIN_SECONDS)

    @contextmanager
    def _check(self) -> Iterator[None]:
        self._wanted.clear()
        self._begun += 1
        self._checking_since = self._checking_since or monotonic()
        began, began_uptime = wall_clock(), uptime()
        yield
        self._completed, self._checking_since, self._failure = self._begun, None, None
        self.read_time, follower = began, self._follower
        if mark := follower.head.clock:
            self._silence = began_uptime - follower.heard
            if not follower.is_watching:  # The last commit was there already when we came.
                self._silence = max(self._silence, began - mark.time)
        self._tell()

    def _is_overdue(self) -> bool:
        since = self._checking_since
        return since is not None and monotonic() - since >= _OVERDUE_SECONDS

    def _tell(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


async def _build_aside(facts: list[Facts]) -> Engine:
    """In a thread, as a large pool takes seconds."""

    def build() -> Engine:
        engine = Engine(facts)
        engine.view.survey().prepare()
        return engine

    return await asyncio.to_thread(build)
