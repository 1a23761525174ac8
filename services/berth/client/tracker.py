"""Where given workloads stand, whether that was decided before or after someone asked.

One reader follows new decisions for all who wait. The past is read backwards, and only as far
as it takes, so a recent workload costs little however long the history is.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, NamedTuple, TypeVar

from berth.client.decisions import decisions_span, follow_records, read_decision, read_records
from berth.client.outages import persist
from berth.log.base import Log, LogError, Record, Span
from berth.model.config import Settings
from berth.model.decisions import (
    Admitted,
    ConfigAccepted,
    Evicted,
    Finished,
    Queued,
    Rejected,
    WorkloadDecision,
)
from berth.model.limits import MAX_REMEMBERED_IDS, to_millis
from berth.runtime.clock import wall_clock

T = TypeVar("T")

_FIRST_WINDOW = 1000
_LARGEST_WINDOW = 50_000
# Whoever waits for many workloads need not wake for each small commit.
_MANY = 50
_GATHER_SECONDS = 0.01
# Berth writes `type` first.
_FINISHED = b'{"type":"workload.finished"'


class Sent(NamedTuple):
    """When this client submitted an id: no decision before `offset` is an answer to that."""

    offset: int
    time: int


class Story:
    """What one waiter knows of one id. Decisions may arrive in any order."""

    def __init__(self, sent: Sent | None) -> None:
        self.sent = sent
        self.last: WorkloadDecision | None = None
        self.admitted: Admitted | None = None
        # Nothing further in the past matters.
        self.complete = False
        self.changed = asyncio.Event()

    def add(self, decision: WorkloadDecision) -> None:
        if self.last is None or decision.seq > self.last.seq:
            self.last = decision
        if isinstance(decision, Admitted) and (
            not self.admitted or decision.seq > self.admitted.seq
        ):
            self.admitted = decision
        self.complete = self.complete or isinstance(decision, Queued | Rejected | Admitted)
        self.changed.set()

    def end(self) -> Finished | Rejected | None:
        return self.last if isinstance(self.last, Finished | Rejected) else None

    def admission(self) -> Admitted | Finished | Rejected | None:
        """The admission of the present or last attempt, or else the end."""
        if isinstance(self.last, Admitted | Evicted | Finished) and self.last.attempt:
            if self.admitted and self.admitted.attempt == self.last.attempt:
                return self.admitted
            if not self.complete:
                return None
        return self.end()


class Tracker:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._sent: dict[str, Sent] = {}
        self._session: _Session | None = None

    async def note_submission(self, ids: Sequence[str]) -> None:
        """Call this before sending ids that may have been used before."""
        try:
            sent = Sent((await decisions_span(self._log)).end, wall_clock())
        except LogError:
            return  # A producer that may not read decisions can still submit.
        for id in ids:
            self._sent.pop(id, None)
            self._sent[id] = sent
        if len(self._sent) > 2 * MAX_REMEMBERED_IDS:
            self._sent = dict(list(self._sent.items())[-MAX_REMEMBERED_IDS:])

    async def wait(self, ids: Sequence[str], answer: Callable[[Story], T | None]) -> list[T]:
        """Wait until each id's story has an answer."""
        if self._session is None or self._session.failure is not None:
            self._session = _Session(self._log)
        session = self._session
        stories = [(id.encode(), Story(self._sent.get(id))) for id in ids]
        session.watch(stories)
        try:
            return [await session.answer(story, answer) for _, story in stories]
        finally:
            session.forget(stories)
            if not session.stories:
                self._session = None if self._session is session else self._session
                await session.close()

    async def close(self) -> None:
        if self._session is not None:
            self._session.fail(LogError("the client was closed"))
            await self._session.close()


class _Session:
    """The readers, for as long as anyone waits."""

    def __init__(self, log: Log) -> None:
        self.stories: dict[bytes, list[Story]] = {}
        self.failure: BaseException | None = None
        self._log = log
        self._unsearched: list[tuple[bytes, Story]] = []
        # The follower will see all from this offset on.
        self._position: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._follow())

    def watch(self, stories: Iterable[tuple[bytes, Story]]) -> None:
        for key, story in stories:
            self.stories.setdefault(key, []).append(story)
            self._unsearched.append((key, story))
        self._spawn(self._search())

    def forget(self, stories: Iterable[tuple[bytes, Story]]) -> None:
        for key, story in stories:
            story.complete = True
            self.stories[key].remove(story)
            if not self.stories[key]:
                del self.stories[key]

    async def answer(self, story: Story, answer: Callable[[Story], T | None]) -> T:
        while (found := answer(story)) is None:
            if self.failure is not None:
                raise self.failure
            story.changed.clear()
            await story.changed.wait()
        return found

    def fail(self, failure: BaseException) -> None:
        self.failure = failure
        for stories in self.stories.values():
            for story in stories:
                story.changed.set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (failure := task.exception()):
            self.fail(failure)

    async def _follow(self) -> None:
        self._position = (await persist(partial(decisions_span, self._log))).end
        self._spawn(self._search())
        async with aclosing(follow_records(self._log, self._position)) as source:
            async for records in source:
                self._position = records[-1].offset + 1
                for record in records:
                    for story in self.stories.get(record.key or b"", ()):
                        if isinstance(decision := read_decision(record), WorkloadDecision):
                            story.add(decision)
                if len(records) < _MANY < len(self.stories):
                    await asyncio.sleep(_GATHER_SECONDS)

    async def _search(self) -> None:
        """Look up, in one pass, all the stories that were added since the last search began."""
        if self._position is None or not self._unsearched:
            return
        search, self._unsearched = _Search(self._unsearched), []
        async with aclosing(_backwards(self._log, self._position)) as source:
            async for records in source:
                if not search.read(records):
                    return
        search.finish()


class _Search:
    """One pass into the past.

    An end from before this client's submission needs care. If the scheduler remembers the id, it
    ignores the repeat and that end stands. If not, the id runs again. No decision tells which,
    so the search goes on to the config and applies the scheduler's rule.
    """

    def __init__(self, stories: Iterable[tuple[bytes, Story]]) -> None:
        self._open: dict[bytes, list[Story]] = {}
        for key, story in stories:
            self._open.setdefault(key, []).append(story)
        # The decisions of an earlier use of the id, newest first, by the story they may answer.
        self._earlier: dict[Story, list[WorkloadDecision]] = {}
        self._later_ends = 0
        self._settings: Settings | None = None
        self._clock_offset: int | None = None

    def read(self, newest_first: Iterable[Record]) -> bool:
        """Take in a window of records. False: there is no need for more."""
        for record in newest_first:
            if self._clock_offset is None and (newest := read_decision(record)):
                self._clock_offset = newest.clock_offset
            if not record.key:
                if not self._settings and isinstance(d := read_decision(record), ConfigAccepted):
                    self._settings = d.config.settings
                continue
            for story in self._open.get(record.key, ()):
                if not story.complete and isinstance(d := read_decision(record), WorkloadDecision):
                    self._take(story, d, record.offset)
            self._later_ends += (record.value or b"").startswith(_FINISHED)
        if self._settings:
            self._settle(self._settings)
        return any(not story.complete for stories in self._open.values() for story in stories)

    def finish(self) -> None:
        self._settle(self._settings or Settings())
        for stories in self._open.values():
            for story in stories:
                story.complete = True
                story.changed.set()

    def _take(self, story: Story, decision: WorkloadDecision, offset: int) -> None:
        if story in self._earlier:
            self._earlier[story].append(decision)
        elif story.last or not story.sent or offset >= story.sent.offset:
            story.add(decision)
        elif isinstance(decision, Rejected):
            story.complete = True
        elif not isinstance(decision, Finished):
            story.add(decision)
        elif self._later_ends < MAX_REMEMBERED_IDS:
            self._earlier[story] = [decision]
        else:
            story.complete = True

    def _settle(self, settings: Settings) -> None:
        for story, earlier in self._earlier.items():
            # The scheduler moves an end's time with each step of its clock.
            ended = earlier[0].time - earlier[0].clock_offset + (self._clock_offset or 0)
            age = story.sent.time - ended if story.sent else 0
            if max(age, 0) >= to_millis(settings.id_retention_seconds):
                story.complete = True
            for decision in earlier:
                if not story.complete:
                    story.add(decision)
        self._earlier.clear()


async def _backwards(log: Log, end: int) -> AsyncGenerator[list[Record]]:
    """The records before the offset `end`, newest first."""

    async def window(span: Span) -> list[Record]:
        return [record async for records in read_records(log, span) for record in records]

    oldest = (await persist(partial(decisions_span, log))).start
    size = _FIRST_WINDOW
    while end > oldest:
        start = max(oldest, end - size)
        yield (await persist(partial(window, Span(start, end))))[::-1]
        end, size = start, min(4 * size, _LARGEST_WINDOW)
