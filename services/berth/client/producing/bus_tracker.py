"""Where given workloads stand, as the decisions on the bus tell it.

One reader follows new decisions for all who wait. The past is read backwards, and only as far
as it takes, so a recent workload costs little however long the history is.
"""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Sequence,
)
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from berth.client.decisions.lookback import windows_backwards
from berth.client.decisions.reading import (
    decisions_span,
    follow_records,
    read_decision,
    read_records,
)
from berth.client.outages import persist
from berth.client.producing.tracker import BaseTracker, Story, has_no_admission
from berth.client.values import Admission, NotAdmitted, Result
from berth.log.base import Log, LogError, Record, Span
from berth.model.decisions import Admitted, ArrayQueued, Rejected, WorkloadDecision
from berth.runtime.tasks import cancel_and_wait

T = TypeVar("T")

_FIRST_WINDOW = 1000
# Whoever waits for many workloads need not wake for each small commit.
_MANY = 50
_GATHER_SECONDS = 0.01
_UNANSWERED_LOOK_SECONDS = 0.1


class BusTracker(BaseTracker):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log
        self._session: _Session | None = None

    async def each_result(self, ids: Sequence[str]) -> AsyncGenerator[Result]:
        for end in await self._wait(ids, Story.end):
            yield end if isinstance(end, Result) else Result.of(end)

    async def admission(self, id: str) -> Admission:
        (found,) = await self._wait([id], Story.admission)
        if isinstance(found, Admitted):
            return Admission.of(found)
        if isinstance(found, ArrayQueued):
            raise has_no_admission(id)
        raise NotAdmitted(found if isinstance(found, Result) else Result.of(found))

    async def reception(self, id: str) -> Result | None:
        (found,) = await self._wait([id], lambda story: story.last)
        found = Result.of(found) if isinstance(found, Rejected) else found
        return found if isinstance(found, Result) else None

    async def unknown(self, ids: Sequence[str]) -> list[str]:
        return [story.id for story in await self.histories(ids) if story.last is None]

    async def histories(self, ids: Sequence[str]) -> list[Story]:
        """All that has been decided so far. For an unknown id it reads every decision."""
        stories = [Story(id, to_beginning=True) for id in ids]
        async with self._watching(stories) as session:
            for story in stories:
                while not story.complete:
                    await session.news(story)
        return stories

    async def close(self) -> None:
        if self._session is not None:
            self._session.fail(LogError("the client was closed"))
            await self._session.close()

    async def _wait(
        self, ids: Sequence[str], pick: Callable[[Story], T | None]
    ) -> list[T | Result]:
        """Wait until `pick` finds something in each id's story, or it has been rejected."""
        stories = [(Story(id), self._submission_of(id)) for id in ids]
        own = {
            sent: story if sent.receipt.answer else Story(sent.receipt.id, to_beginning=True)
            for story, sent in stories
            if sent
        }
        found: list[T | Result] = []
        async with self._watching({*own.values(), *(story for story, _ in stories)}) as session:
            for story, sent in stories:
                outcome: int | Result | None = 0
                while sent and (outcome := sent.outcome(own[sent])) is None:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_UNANSWERED_LOOK_SECONDS):
                            await session.news(own[sent])
                if isinstance(outcome, Result):
                    found.append(replace(outcome, id=story.id))
                    continue
                while not (story.last and story.last.seq > (outcome or 0) and (it := pick(story))):
                    await session.news(story)
                if sent and sent.receipt.answer:  # However late a refusal came, it counts.
                    sent.outcome(own[sent])
                found.append(it)
        return found

    @asynccontextmanager
    async def _watching(self, stories: Collection[Story]) -> AsyncIterator["_Session"]:
        if self._session is None or self._session.failure is not None:
            self._session = _Session(self._log)
        session = self._session
        session.watch(stories)
        try:
            yield session
        finally:
            session.forget(stories)
            if not session.stories:
                self._session = None if self._session is session else self._session
                await session.close()


class _Session:
    """The readers, for as long as anyone waits."""

    def __init__(self, log: Log) -> None:
        self.stories: dict[bytes, list[Story]] = {}
        self.failure: BaseException | None = None
        self._log = log
        self._unsearched: list[Story] = []
        # The follower will see all from this offset on.
        self._position: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._follow())

    def watch(self, stories: Iterable[Story]) -> None:
        for story in stories:
            self.stories.setdefault(story.key, []).append(story)
            self._unsearched.append(story)
        self._spawn(self._search())

    def forget(self, stories: Iterable[Story]) -> None:
        for story in stories:
            story.complete = True
            self.stories[story.key].remove(story)
            if not self.stories[story.key]:
                del self.stories[story.key]

    async def news(self, story: Story) -> None:
        if self.failure is not None:
            raise self.failure
        story.changed.clear()
        await story.changed.wait()

    def fail(self, failure: BaseException) -> None:
        self.failure = failure
        for stories in self.stories.values():
            for story in stories:
                story.changed.set()

    async def close(self) -> None:
        await cancel_and_wait(*self._tasks)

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
                    _tell(self.stories.get(record.key or b"", ()), record)
                if len(records) < _MANY < len(self.stories):
                    await asyncio.sleep(_GATHER_SECONDS)

    async def _search(self) -> None:
        """Look up, in one pass, all the stories that were added since the last search began."""
        if self._position is None or not self._unsearched:
            return
        stories, self._unsearched = self._unsearched, []
        by_key: dict[bytes | None, list[Story]] = {}
        for story in stories:
            by_key.setdefault(story.key, []).append(story)
        async with aclosing(_backwards(self._log, self._position)) as source:
            async for records in source:
                for record in records:
                    if record.key in by_key:
                        _tell([story for story in by_key[record.key] if not story.complete], record)
                if all(story.complete for story in stories):
                    return
        for story in stories:
            story.complete = True
            story.changed.set()


def _tell(stories: Sequence[Story], record: Record) -> None:
    if stories and isinstance(decision := read_decision(record), WorkloadDecision):
        for story in stories:
            story.add(decision, record.offset)


async def _backwards(log: Log, end: int) -> AsyncGenerator[list[Record]]:
    """The records before the offset `end`, newest first."""

    async def window(span: Span) -> list[Record]:
        return [record async for records in read_records(log, span) for record in records]

    oldest = (await persist(partial(decisions_span, log))).start
    for span in windows_backwards(Span(oldest, end), _FIRST_WINDOW):
        yield (await persist(partial(window, span)))[::-1]
