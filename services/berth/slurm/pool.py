"""The pool that the environment names, opened only as far as a command needs."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from berth.client.queries.interface import Queries, all_nodes, open_queries
from berth.client.target import Server, Target, target_of
from berth.log import DEFAULT_POOL
from berth.model.config import Config
from berth.model.details import Details, DetailsQuery
from berth.model.listings import MAX_ROWS
from berth.model.status import NodeStatus
from berth.model.text import natural_order
from berth.slurm.terminal import SlurmError, warn

if TYPE_CHECKING:
    from berth.client.producing.producer import BaseProducer
    from berth.client.producing.requests import Request
    from berth.model.replies import Answered

T = TypeVar("T")

# Long enough for a failover.
_PATIENCE_SECONDS = 20.0
_AGAIN_SECONDS = 1.0
_AUTHORITIES = "SSL_CERT_FILE"


class NoAnswer(SlurmError):
    pass


class Pool:
    def __init__(self, stack: AsyncExitStack) -> None:
        self.target: Target = target_of()
        self.tenant = os.environ.get("BERTH_TENANT") or None
        self.name = os.environ.get("BERTH_POOL") or DEFAULT_POOL
        self._stack = stack
        self._queries: Queries | None = None
        self._producer: BaseProducer | None = None
        self._config: Config | None = None
        self._nodes: list[NodeStatus] | None = None
        if isinstance(self.target, Server):
            _import_http_client()
        else:
            self.target.require()

    def full_id(self, id: str) -> str:
        return f"{self.tenant}/{self.own_id(id)}" if self.tenant else id

    def own_id(self, id: str) -> str:
        return id.removeprefix(f"{self.tenant}/") if self.tenant else id

    @property
    def producer(self) -> "BaseProducer":
        if self._producer is None:
            from berth.client.producing.producer import producer_for

            self._producer = producer_for(self.target)
            self._stack.push_async_callback(self._producer.close)
        return self._producer

    def forget(self) -> None:
        """On the bus, queries answer as of when they were opened."""
        self._queries = self._config = self._nodes = None

    async def queries(self) -> Queries:
        if self._queries is None:
            self._queries = await self._stack.enter_async_context(open_queries(self.target))
            for warning in (await self._queries.outline()).warnings:
                warn(warning)
        return self._queries

    async def config(self) -> Config:
        if self._config is None:
            self._config = (await (await self.queries()).config()).config or Config()
        return self._config

    async def nodes(self) -> list[NodeStatus]:
        """Those that run commands, by name."""
        if self._nodes is None:
            known = (await all_nodes(await self.queries())).values()
            running = (node for node in known if node.runs_commands)
            self._nodes = sorted(running, key=lambda node: natural_order(node.node))
        return self._nodes

    async def details(
        self, ids: Sequence[str], *, attempts: bool = False, admitted: bool = False
    ) -> dict[str, Details]:
        """By full id, of those that the pool knows."""
        queries = await self.queries()
        found: list[Details | None] = []
        while some := tuple(ids[len(found) : len(found) + MAX_ROWS]):
            query = DetailsQuery(ids=some, attempts=attempts, admitted=admitted)
            found += (await queries.details(query)).items
        return {each.id: each for each in found if each}

    async def user(self) -> str | None:
        return (await self.producer.identity()).user

    async def answers(self, requests: "Sequence[Request]") -> "list[Answered]":
        """Each is harmless to repeat, and is sent again until a scheduler answers."""
        deadline = monotonic() + _PATIENCE_SECONDS
        found: dict[int, Answered] = {}
        while left := [place for place in range(len(requests)) if place not in found]:
            if monotonic() > deadline:
                raise NoAnswer(
                    "Unable to contact slurm controller: no scheduler answers. "
                    "Is `berth up` or `berth scheduler` running, with a config?"
                )
            receipts = await self.producer.ask([requests[place] for place in left])
            if not receipts[0].is_readable:
                raise SlurmError("you may not read the scheduler's replies: use BERTH_SERVER")
            if not all(receipt.answer for receipt in receipts):
                await asyncio.sleep(_AGAIN_SECONDS)
            found |= {at: it.answer for at, it in zip(left, receipts, strict=True) if it.answer}
        return [found[place] for place in range(len(requests))]


def on_pool(work: Callable[[Pool], Awaitable[T]]) -> T:
    async def run() -> T:
        async with AsyncExitStack() as stack:
            return await work(Pool(stack))

    return asyncio.run(run())


def _import_http_client() -> None:
    """On import it reads the system's authorities twice, which is a third of a command's time."""
    if "aiohttp" not in sys.modules:
        given, os.environ[_AUTHORITIES] = os.environ.get(_AUTHORITIES), os.devnull
        import_module("aiohttp")
        del os.environ[_AUTHORITIES]
        os.environ.update({_AUTHORITIES: given} if given else {})
