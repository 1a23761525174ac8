"""A copy of one kind of object, kept up to date by a list and a watch."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic

from berth.backoff import Backoff
from berth.executors.kubernetes.api import Api, Query, Refused, T
from berth.model.errors import BerthError
from berth.runtime.logs import Logger
from berth.runtime.tasks import is_set_within

_BACKOFF = Backoff(0.5, 30.0)


class Entry(Generic[T]):
    """One object. Once it is gone, `latest` is the last that was seen of it."""

    def __init__(self, latest: T) -> None:
        self.latest = latest
        self.is_gone = False
        self._changed: asyncio.Event | None = None

    async def change(self, timeout: float | None = None) -> bool:
        """Wait for the next change, and say whether it came."""
        changed = self._changed = self._changed or asyncio.Event()
        return await is_set_within(changed, timeout)

    def wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None


class Mirror(Generic[T]):
    """`entries` are by UID, so an object that is made again under its name is another one."""

    def __init__(
        self, api: Api, logger: Logger, path: str, kind: type[T], query: Query | None = None
    ) -> None:
        self.entries: dict[str, Entry[T]] = {}
        self.on_change: Callable[[Entry[T]], None] = lambda _: None
        self._api, self._logger = api, logger
        self._path, self._kind, self._query = path, kind, query or {}
        self._version = ""

    def objects(self) -> list[T]:
        return [entry.latest for entry in self.entries.values()]

    async def load(self) -> None:
        try:
            await self._list()
        except Refused as error:
            remedy = "Check its credentials, and give it the rights in deploy/kubernetes/rbac.yaml"
            raise BerthError(f"the executor cannot list {self._path}: {error}. {remedy}") from None

    async def follow(self) -> None:
        """For ever. A server that is starting may refuse even those who have the right."""
        pauses = _BACKOFF.pauses()
        while True:
            try:
                if not self._version:
                    await self._list()
                changes = self._api.watch(self._path, self._kind, self._query, self._version)
                async with aclosing(changes):
                    async for is_gone, item in changes:
                        pauses = _BACKOFF.pauses()
                        entry = self.take(item)
                        if is_gone:
                            self.drop(entry)
            except Refused as error:
                self._version = ""
                say = self._logger.info if error.status == 410 else self._logger.warning
                say("listing again", path=self._path, status=error.status, cause=str(error))
            await asyncio.sleep(next(pauses))

    def take(self, item: T) -> Entry[T]:
        """The answer to a write can overtake the watch, so what is older is left out."""
        if (entry := self.entries.get(item.metadata.uid)) is None:
            entry = self.entries[item.metadata.uid] = Entry(item)
            self.on_change(entry)
        elif _is_later(item.metadata.resource_version, entry.latest.metadata.resource_version):
            self.replace(entry, item)
        return entry

    def replace(self, entry: Entry[T], item: T) -> None:
        entry.latest = item
        entry.wake()
        self.on_change(entry)

    def drop(self, entry: Entry[T]) -> None:
        if not entry.is_gone:
            entry.is_gone = True
            del self.entries[entry.latest.metadata.uid]
            self.replace(entry, entry.latest)

    async def _list(self) -> None:
        known = dict(self.entries)
        items: list[T] | None = None
        while items is None:
            try:
                items, self._version = await self._api.all(self._path, self._kind, self._query)
            except Refused as error:
                if error.status != 410:  # Its pages took so long that they have expired.
                    raise
        for item in sorted(items, key=lambda item: item.metadata.creation_timestamp or ""):
            known.pop(item.metadata.uid, None)
            self.take(item)
        for entry in known.values():
            self.drop(entry)


def _is_later(version: str, other: str) -> bool:
    return (len(version), version) > (len(other), other)
