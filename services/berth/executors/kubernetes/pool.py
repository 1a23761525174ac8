"""The pool as the Jobs need it: requests with their answers, and a copy of its state."""

import asyncio
from contextlib import suppress
from functools import partial

from berth.client.outages import persist
from berth.client.producing.requests import Receipt, Request, Requester
from berth.executors.service import Term
from berth.model.errors import BerthError
from berth.model.events import Cancelled, Submitted
from berth.model.explanation import Explanation
from berth.model.replies import Answered
from berth.model.status import NodeStatus
from berth.model.topics import WORKLOADS
from berth.runtime.tasks import is_set_within, run_together
from berth.store.follower import Follower
from berth.wire.codec import encode, raw_fields

_Asked = tuple[Submitted | Cancelled, asyncio.Future[Answered]]

_LOOK_AGAIN_SECONDS = 0.25
# An answer that is this late may have been lost. Asking twice is harmless.
_ASK_AGAIN_SECONDS = 300.0
_WORKLOADS_BETWEEN_PAUSES = 2000


class Pool:
    def __init__(self, term: Term, follower: Follower) -> None:
        self._term = term
        self._requester = Requester(term.log, None)
        self._follower = follower
        # While this is held, the copy stands still.
        self._copy = asyncio.Lock()
        self._copy_wanted = asyncio.Event()
        self._has_caught_up = False
        self._unsent: list[_Asked] = []
        self._posted = asyncio.Event()
        self._config_changed = asyncio.Event()
        self._revision = 0
        self._is_placing: bool | None = None

    async def run(self) -> None:
        try:
            await run_together(self._send(), self._follow(), self._watch_config())
        finally:
            await self._requester.close()

    def submit(self, submitted: Submitted) -> asyncio.Future[Answered]:
        """Requests are sent in the order of these calls."""
        return self._ask(submitted)

    def cancel(self, id: str) -> asyncio.Future[Answered]:
        return self._ask(Cancelled(id))

    @property
    def revision(self) -> int:
        """Of the config in force, as last seen."""
        return self._follower.engine.revision if self._follower.has_state else self._revision

    @property
    def seq(self) -> int:
        """Of the last decision that `explain` knows of."""
        return self._follower.engine.seq if self._follower.has_state else -1

    def is_placing(self) -> bool | None:
        """Whether the scheduler chooses nodes, as last seen. None until the state has loaded."""
        if self._has_caught_up and self._follower.has_state:
            config = self._follower.engine.config
            self._is_placing = config is not None and config.settings.is_placing
        return self._is_placing

    def nodes(self) -> list[NodeStatus]:
        return self._follower.engine.view.nodes()

    def explain(self, id: str) -> Explanation | None:
        if not self._follower.has_state:
            return None
        return self._follower.engine.view.explain(id, self._term.context.clock())

    async def is_live(self, id: str) -> bool:
        await self.until_loaded()
        found = self.explain(id)
        return found is not None and found.state != "finished"

    async def waiting(self) -> list[str]:
        found = []
        self._copy_wanted.set()
        async with self._copy:
            self._copy_wanted.clear()
            await persist(partial(self._follower.catch_up, self._term.log))
            for count, workload in enumerate(self._follower.engine.view.workloads()):
                if workload.state == "waiting":
                    found.append(workload.id)
                if count % _WORKLOADS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
        return found

    async def new_config(self, revision: int, timeout: float | None) -> None:
        """Wait until another revision is in force, or for `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.revision == revision:
                    await self._config_changed.wait()

    def _ask(self, event: Submitted | Cancelled) -> asyncio.Future[Answered]:
        answer: asyncio.Future[Answered] = asyncio.get_running_loop().create_future()
        self._unsent.append((event, answer))
        self._posted.set()
        return answer

    async def _send(self) -> None:
        """Whoever has stopped waiting for an answer no longer wants its request sent."""
        unanswered: list[tuple[_Asked, Receipt]] = []
        while True:
            await is_set_within(self._posted, _LOOK_AGAIN_SECONDS if unanswered else None)
            self._posted.clear()
            batch, self._unsent = [asked for asked in self._unsent if not asked[1].done()], []
            if batch:
                receipts = await persist(partial(self._publish, batch))
                unanswered += zip(batch, receipts, strict=True)
            unanswered = [each for each in unanswered if not self._settle(*each)]

    async def _publish(self, batch: list[_Asked]) -> list[Receipt]:
        self._term.leadership.check()
        receipts = await self._requester.ask([_request(event) for event, _ in batch])
        if not receipts[0].answer and not receipts[0].is_readable:
            raise BerthError(
                f"the executor may not read {self._term.log.pool}.replies: give it that right"
            )
        return receipts

    def _settle(self, asked: _Asked, receipt: Receipt) -> bool:
        if asked[1].done():
            return True
        if receipt.answer:
            asked[1].set_result(receipt.answer)
        elif receipt.age > _ASK_AGAIN_SECONDS or not receipt.is_readable:
            self._unsent.append(asked)
            self._posted.set()
        else:
            return False
        return True

    async def _follow(self) -> None:
        async def follow() -> None:
            if await self._follower.catch_up(self._term.log):
                self._has_caught_up = True
                await run_together(self._follower.follow(self._term.log), self._copy_wanted.wait())

        while True:
            async with self._copy:
                await persist(follow)
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def _watch_config(self) -> None:
        while True:
            if self._revision != self.revision:
                self._revision, self._is_placing = self.revision, self.is_placing()
                self._config_changed.set()
                self._config_changed = asyncio.Event()
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def until_loaded(self) -> None:
        while not (self._has_caught_up and self._follower.has_state):
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)


def _request(event: Submitted | Cancelled) -> Request:
    fields = raw_fields(encode(event))
    del fields["type"]
    return Request.of(str(event.__struct_config__.tag), event.id, WORKLOADS, fields)
