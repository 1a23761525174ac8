"""Keeps a history index up to date with the decisions."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from berth.log.base import Log
from berth.model.decisions import Admitted
from berth.model.history import WorkloadRecord
from berth.model.listings import WorkloadPage, WorkloadQuery


class HistoryFeed:
    def __init__(self, log: Log, path: Path | None, *, last: int | None = None) -> None:
        """Without `path` the index is temporary. With `last`, it starts so many decisions back."""

    async def follow(self) -> None:
        """For ever, and through outages."""
        await asyncio.Event().wait()

    async def fresh(self) -> None:
        """Take in all that was decided before this call, unless that would take long."""

    def warnings(self) -> list[str]:
        """Sentences, while the index is far behind."""
        return []

    def find(self, id: str) -> WorkloadRecord | None:
        """The latest use of an id, live or finished."""
        return None

    def finished(self, query: WorkloadQuery) -> WorkloadPage:
        """The finished and rejected work that matches, the latest first."""
        return WorkloadPage(items=[])

    async def admission(
        self, record: WorkloadRecord, attempt: int | None = None
    ) -> Admitted | None:
        """The decision that admitted this attempt or the last one, unless it has expired."""
        return None

    @contextmanager
    def watching(self, ids: Collection[str], changed: Callable[[str], None]) -> Iterator[None]:
        """Calls `changed` with each of `ids` whose record has just changed."""
        yield

    def close(self) -> None:
        pass
