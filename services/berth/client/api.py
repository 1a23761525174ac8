"""The asyncio client."""

import asyncio
import os
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing, closing
from pathlib import Path
from typing import Self, Unpack

from msgspec.structs import replace

from berth.client.decisions.reading import DecisionFilter
from berth.client.decisions.watching import watch_decisions
from berth.client.execution.attempt import Work
from berth.client.execution.backend import FunctionBackend
from berth.client.execution.executor import Executor
from berth.client.execution.ledger import Ledger
from berth.client.execution.transport import BusTransport
from berth.client.file_names import file_name, pool_file_name
from berth.client.listings import Explanation, Filters, WorkloadInfo, query_of
from berth.client.outages import logger
from berth.client.output.logs import read_output
from berth.client.producing.bus_producer import BusProducer
from berth.client.producing.changes import cancellation, cordoning, gate_change, priority_change
from berth.client.producing.producer import producer_for
from berth.client.producing.requests import Receipt, Refused, Request, refusals, warnings
from berth.client.producing.submissions import (
    After,
    TaskIds,
    Time,
    Workload,
    array_of,
    dependencies,
    full_id,
    submission,
)
from berth.client.producing.tracker import is_rejection
from berth.client.queries.interface import open_queries, workload_pages
from berth.client.target import PathText, target_of
from berth.client.values import Admission, Decision, Output, Result
from berth.log import Bus, state_directory
from berth.model.errors import BerthError
from berth.model.events import DEFAULT_GATE
from berth.model.text import first_few, plain


def _log_warnings(receipts: Iterable[Receipt]) -> None:
    if messages := [answer.message for answer in warnings(receipts).values()]:
        logger.warning("%s", plain(first_few(messages, 1)))


def _checked(receipts: list[Receipt]) -> list[Receipt]:
    """Of submissions. A rejection raises nothing, as it is a result."""
    _log_warnings(receipts)
    if refused := {id: a for id, a in refusals(receipts).items() if not is_rejection(a)}:
        raise Refused(refused)
    return receipts


class Client:
    """A pool, for producers and downstream systems. Use it with `async with`, on one event loop.

    It goes through a `server`, or else to the `bus`. Arguments that are left out come from
    BERTH_SERVER, BERTH_TOKEN, BERTH_BUS, BERTH_POOL, BERTH_KAFKA_CONFIG and BERTH_TENANT, as they
    do for the commands.
    """

    def __init__(
        self,
        bus: PathText | None = None,
        pool: str | None = None,
        *,
        kafka_config: PathText | None = None,
        tenant: str | None = None,
        server: str | None = None,
        token: str | None = None,
    ) -> None:
        self._target = target_of(bus, pool, kafka_config, server, token)
        self._tenant = tenant or os.environ.get("BERTH_TENANT") or None
        self._producer = producer_for(self._target)
        self._tracker = self._producer.tracker

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._producer.close()

    async def submit(self, **workload: Unpack[Workload]) -> str:
        """Submit a workload or an array, and return its id once the scheduler has answered.

        If no answer comes within seconds it returns all the same, and the bus keeps the submission.
        An invalid one raises `BerthError`, and an `id` that other work has raises `Refused`.
        A rejection is a result, which `wait` gives. The same submission twice runs once.
        """
        (id,) = await self.submit_many([workload])
        return id

    async def submit_many(self, workloads: Iterable[Workload]) -> list[str]:
        """Submit in batches and return the ids in order. If one is invalid, none is sent."""
        requests = [submission(workload, self._tenant) for workload in workloads]
        _checked(await self._producer.submit(requests))
        return [request.id for request in requests]

    async def submit_array(
        self,
        indexes: str | Iterable[int],
        *,
        max_running: int | None = None,
        max_failures: int | None = None,
        **workload: Unpack[Workload],
    ) -> TaskIds:
        """Submit a task `ID-INDEX` for each index, which it finds in BERTH_ARRAY_INDEX.

        Returns the list of their ids, whose attribute `array` is the array's own.
        """
        workloads = array_of(workload, indexes, max_running, max_failures)
        requests = [submission(each, self._tenant) for each in workloads]
        if len(requests) == 1 and requests[0].indexes:
            receipts = _checked(await self._producer.submit_tasks(requests[0]))
            if receipts[0].id == requests[0].id:
                return TaskIds.of(requests[0])
        else:
            receipts = _checked(await self._producer.submit(requests))
        return TaskIds(receipt.id for receipt in receipts)

    async def retry(self, id: str, *, new_id: str | None = None, **after: Unpack[After]) -> str:
        """Run a finished workload again, or an array's unsuccessful tasks. Returns the new id."""
        tenant = self._tenant
        id, new_after = full_id(id, tenant), dependencies(after, tenant)
        request = await self._producer.rerun(id, tenant, new_id, new_after)
        _checked(await self._producer.submit([request]))
        return request.id

    async def cancel(self, *ids: str) -> None:
        """Withdraw workloads or arrays. Those that run are evicted first."""
        await self._ask(cancellation(id, self._tenant) for id in ids)

    async def reprioritize(self, id: str, priority: int) -> None:
        await self._ask([priority_change(id, priority, self._tenant)])

    async def hold(self, *ids: str, gate: str = DEFAULT_GATE, operator: bool = False) -> None:
        """Keep work from starting until the gate is released. What runs goes on."""
        tenant = self._tenant
        await self._ask(gate_change(id, gate, tenant, held=True, operator=operator) for id in ids)

    async def release(self, *ids: str, gate: str = DEFAULT_GATE, operator: bool = False) -> None:
        """Lift a gate. Only an `operator` can lift one that an operator set."""
        tenant = self._tenant
        await self._ask(gate_change(id, gate, tenant, held=False, operator=operator) for id in ids)

    async def cordon(
        self,
        *nodes: str,
        drain: bool = False,
        start: Time | None = None,
        end: Time | None = None,
        reason: str | None = None,
    ) -> None:
        """Close nodes to new work now, or plan to drain them at `start`. They reopen at `end`."""
        await self._ask(
            cordoning(n, drain=drain, start=start, end=end, reason=reason) for n in nodes
        )

    async def uncordon(self, *nodes: str) -> None:
        """Reopen nodes, and drop any maintenance that is planned for them."""
        await self._ask(cordoning(node, cordoned=False) for node in nodes)

    async def _ask(self, requests: Iterable[Request]) -> None:
        receipts = await self._producer.ask(list(requests))
        _log_warnings(receipts)
        if refused := refusals(receipts):
            raise Refused(refused)

    async def wait_admitted(self, id: str, *, timeout: float | None = None) -> Admission:
        """The admission of the present attempt, or of the last one if the workload has ended.

        Raises `NotAdmitted` if it ends without one, and `TimeoutError` after `timeout` seconds.
        """
        async with asyncio.timeout(timeout):
            return await self._tracker.admission(full_id(id, self._tenant))

    async def wait(self, id: str, *, timeout: float | None = None) -> Result:
        """How a workload or array ends, or ended. Raises `TimeoutError` after `timeout` seconds."""
        (result,) = await self.wait_many([id], timeout=timeout)
        return result

    async def wait_many(self, ids: Iterable[str], *, timeout: float | None = None) -> list[Result]:
        """As `wait`, for all of `ids` in one pass. The results are in their order."""
        if isinstance(ids, str):
            raise BerthError("`wait_many` takes a list of ids: for one id, call `wait`")
        async with asyncio.timeout(timeout):
            return await self._tracker.results([full_id(id, self._tenant) for id in ids])

    async def workloads(
        self, *, mine: bool = False, **filters: Unpack[Filters]
    ) -> AsyncGenerator[WorkloadInfo]:
        """The work that matches: first what is live, then what has finished, the latest first."""
        query = query_of(filters, self._tenant)
        if mine:
            if query.user:
                raise BerthError("give `mine` or `user`, not both")
            query = replace(query, user=(await self._producer.identity()).user)
        async with (
            open_queries(self._target) as queries,
            aclosing(workload_pages(queries, query)) as pages,
        ):
            async for page in pages:
                for status in page.items:
                    yield WorkloadInfo.of(status)

    async def explain(self, id: str) -> Explanation:
        """Why a workload or an array is where it is. Raises `NotFound` for an unknown id."""
        async with open_queries(self._target) as queries:
            return Explanation.of(await queries.explain(full_id(id, self._tenant)))

    async def logs(
        self, id: str, *, follow: bool = False, work_dir: PathText | None = None
    ) -> AsyncGenerator[Output]:
        """A command's output, from any node. With `follow`, until it has ended.

        `work_dir` is that of an agent on this machine, if it was given one.
        """
        id, directory = full_id(id, self._tenant), Path(work_dir) if work_dir else None
        source = read_output(self._target, self._tracker, id, follow=follow, work_dir=directory)
        async with aclosing(source):
            async for output in source:
                yield output

    async def decisions(
        self, from_seq: int | None = None, *, follow: bool = True
    ) -> AsyncGenerator[Decision]:
        """Each decision once, in order: from `from_seq`, from the oldest kept (0) or from now.

        Without `follow` it ends at the present. Raises `BerthError` if `from_seq` has expired.
        """
        source = watch_decisions(self._target, from_seq, DecisionFilter(), follow=follow)
        async with aclosing(source):
            async for batch in source:
                for _, data in batch:
                    yield Decision.read(data)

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
        It needs the bus, and does not work through a server.
        """
        bus, producer = self._target, self._producer
        if not (isinstance(bus, Bus) and isinstance(producer, BusProducer)):
            raise BerthError(
                f"`execute` needs the bus, and this client goes through the server at {bus}: "
                "make one with `Client(bus=...)`"
            )
        pool = pool_file_name(bus.pool, bus.address)
        path = ledger or state_directory() / "executors" / pool / f"{file_name(name)}.db"
        queues = [queues] if isinstance(queues, str) else queues
        with closing(Ledger(Path(path))) as opened:
            executor = Executor(FunctionBackend(work, recover), opened, queues=queues, node=node)
            await executor.run(BusTransport(producer.log, node))
