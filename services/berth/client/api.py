"""The asyncio client."""

import asyncio
import os
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing, closing
from pathlib import Path
from typing import Self, Unpack

from berth.client.attempt import Work
from berth.client.backend import FunctionBackend
from berth.client.decisions import follow_decision_records
from berth.client.executor import Executor
from berth.client.ledger import Ledger, file_name, pool_file_name
from berth.client.output import LOOK_AGAIN_SECONDS, OutputReader
from berth.client.submissions import (
    Workload,
    array_of,
    cancellation,
    full_id,
    priority_change,
    send,
    submission,
)
from berth.client.tracker import Story, Tracker
from berth.client.transport import BusTransport
from berth.client.values import Admission, Decision, NotAdmitted, Output, Result
from berth.log import DEFAULT_POOL, Bus, default_bus, state_directory
from berth.model.decisions import Admitted
from berth.model.errors import BerthError

PathText = str | os.PathLike[str]


class Client:
    """A pool, for producers and downstream systems. Use it with `async with`, on one event loop.

    Arguments that are left out come from BERTH_BUS, BERTH_POOL, BERTH_KAFKA_CONFIG and
    BERTH_TENANT, as they do for the commands.
    """

    def __init__(
        self,
        bus: PathText | None = None,
        pool: str | None = None,
        *,
        kafka_config: PathText | None = None,
        tenant: str | None = None,
    ) -> None:
        kafka_config = kafka_config or os.environ.get("BERTH_KAFKA_CONFIG")
        self._bus = Bus(
            os.fspath(bus or os.environ.get("BERTH_BUS") or default_bus()),
            pool or os.environ.get("BERTH_POOL") or DEFAULT_POOL,
            Path(kafka_config) if kafka_config else None,
        )
        self._tenant = tenant or os.environ.get("BERTH_TENANT") or None
        self._log = self._bus.open()
        self._tracker = Tracker(self._log)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._tracker.close()
        await self._log.close()

    async def submit(self, **workload: Unpack[Workload]) -> str:
        """Submit a workload and return its id, once the bus has it.

        An invalid one raises `BerthError`. A repeat of an `id` is ignored, so with your own id it
        is always safe to try again.
        """
        (id,) = await self.submit_many([workload])
        return id

    async def submit_many(self, workloads: Iterable[Workload]) -> list[str]:
        """Submit in batches and return the ids in order. If one is invalid, none is sent."""
        workloads = list(workloads)
        events = [submission(workload, self._tenant) for workload in workloads]
        pairs = zip(events, workloads, strict=True)
        if chosen := [event.id for event, workload in pairs if workload.get("id")]:
            await self._tracker.note_submission(chosen)
        await send(self._log, self._tenant, events)
        return [event.id for event in events]

    async def submit_array(self, indexes: Iterable[int], **workload: Unpack[Workload]) -> list[str]:
        """Submit a workload `ID-INDEX` for each index, which it finds in BERTH_ARRAY_INDEX."""
        return await self.submit_many(array_of(workload, indexes))

    async def cancel(self, *ids: str) -> None:
        """Withdraw workloads. Those that run are evicted first."""
        await send(self._log, self._tenant, [cancellation(id, self._tenant) for id in ids])

    async def reprioritize(self, id: str, priority: int) -> None:
        await send(self._log, self._tenant, [priority_change(id, priority, self._tenant)])

    async def wait_admitted(self, id: str, *, timeout: float | None = None) -> Admission:
        """The admission of the present attempt, or of the last one if the workload has ended.

        Raises `NotAdmitted` if it ends without one, and `TimeoutError` after `timeout` seconds.
        """
        async with asyncio.timeout(timeout):
            (answer,) = await self._tracker.wait([full_id(id, self._tenant)], Story.admission)
        if not isinstance(answer, Admitted):
            raise NotAdmitted(Result.of(answer))
        return Admission.of(answer)

    async def wait(self, id: str, *, timeout: float | None = None) -> Result:
        """How the workload ends, or ended. Raises `TimeoutError` after `timeout` seconds."""
        (result,) = await self.wait_many([id], timeout=timeout)
        return result

    async def wait_many(self, ids: Iterable[str], *, timeout: float | None = None) -> list[Result]:
        """As `wait`, for all of `ids` in one pass. The results are in their order."""
        if isinstance(ids, str):
            raise BerthError("`wait_many` takes a list of ids: for one id, call `wait`")
        async with asyncio.timeout(timeout):
            ends = await self._tracker.wait([full_id(id, self._tenant) for id in ids], Story.end)
        return [Result.of(end) for end in ends]

    async def logs(
        self, id: str, *, follow: bool = False, work_dir: PathText | None = None
    ) -> AsyncGenerator[Output]:
        """A command's output, as far as this machine has it. With `follow`, until it has ended.

        `work_dir` is the agent's, if it was given one.
        """
        directory = work_dir or os.environ.get("BERTH_AGENT_DIR")
        reader = OutputReader(
            self._bus, full_id(id, self._tenant), Path(directory) if directory else None
        )
        if follow:
            try:
                reader.expect(await self.wait_admitted(id))
            except NotAdmitted:
                return
            end = asyncio.create_task(self.wait(id))
            try:
                while not end.done():
                    for output in reader.read():
                        yield output
                    await asyncio.wait([end], timeout=LOOK_AGAIN_SECONDS)
                end.result()
            finally:
                end.cancel()
        for output in reader.read():
            yield output

    async def decisions(
        self, from_seq: int | None = None, *, follow: bool = True
    ) -> AsyncGenerator[Decision]:
        """Each decision once, in order: from `from_seq`, from the oldest kept (0) or from now.

        Without `follow` it ends at the present. Raises `BerthError` if `from_seq` has expired.
        """
        source = follow_decision_records(self._log, from_seq, follow=follow)
        async with aclosing(source):
            async for batch in source:
                for _, record in batch:
                    yield Decision.read(record.value or b"")

    async def execute(
        self,
        work: Work,
        *,
        queues: Collection[str] | None = None,
        node: str | None = None,
        name: str = "default",
        ledger: PathText | None = None,
        recover: Work | None = None,
    ) -> None:
        """Be a downstream system until cancelled: call `work` once for each admitted attempt.

        `work` returns None or 0 for success, and returns an exit code or raises to fail. An
        eviction cancels it. `queues` and `node` choose the admissions that are this executor's.

        The file `ledger`, by default one for each pool and `name`, remembers what was started.
        After a restart, attempts that had not ended go to `recover`, or are requeued without it.
        """
        pool = pool_file_name(self._bus.pool, self._bus.address)
        path = ledger or state_directory() / "executors" / pool / f"{file_name(name)}.db"
        queues = [queues] if isinstance(queues, str) else queues
        with closing(Ledger(Path(path))) as opened:
            executor = Executor(FunctionBackend(work, recover), opened, queues=queues, node=node)
            await executor.run(BusTransport(self._log, node))
