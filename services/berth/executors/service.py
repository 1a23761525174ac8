"""The executor service: wait to be elected, drive a back end as leader, and wait again."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import NamedTuple

from prometheus_client import Counter, Gauge

from berth.client.execution.backend import Backend
from berth.client.execution.executor import Executor
from berth.client.execution.transport import BusTransport
from berth.executors.leadership import Leadership
from berth.executors.settings import ExecutorSettings
from berth.log import Bus
from berth.log.base import Log
from berth.log.roles import executor_role
from berth.model.events import Completed, Report, Started, Stopped
from berth.model.topics import NODES
from berth.runtime.context import Context
from berth.runtime.election import STANDBY_AFTER_SECONDS, keep_standing
from berth.runtime.tasks import run_together
from berth.wire.codec import encode


class Term(NamedTuple):
    """What a back end has for as long as its executor leads."""

    log: Log
    leadership: Leadership
    settings: ExecutorSettings
    context: Context


class RemoteBackend(Backend):
    """It is shown every admission in its executor's queues, and `accepts` picks its own.

    It lives for one term. When that ends its calls are cancelled, and it must leave all work be.
    """

    @abstractmethod
    async def run(self) -> None:
        """Follow the cluster until cancelled. It runs beside all other calls, `list` included."""


OpenBackend = Callable[[Term], AbstractAsyncContextManager[RemoteBackend]]


async def serve(
    bus: Bus, settings: ExecutorSettings, open_backend: OpenBackend, context: Context
) -> None:
    """Run until cancelled, or until an error that no retry can mend."""
    role, metrics = executor_role(settings.kind, settings.name), _Metrics(context)

    async def act(term: Term) -> None:
        if node := settings.static_node():
            await term.log.publish({NODES: [(node.node.encode(), encode(node))]})
        async with open_backend(term) as backend:
            executor = metrics.executor = Executor(backend, queues=settings.queues)
            try:
                await run_together(backend.run(), executor.run(_LeaderTransport(term, metrics)))
            finally:
                metrics.executor = None

    async def stand(log: Log, connected: Callable[[], None]) -> None:
        await log.check_election(role)
        connected()
        async with AsyncExitStack() as stack:
            notice = asyncio.get_running_loop().call_later(
                STANDBY_AFTER_SECONDS,
                context.logger.info,
                "standing by while another executor leads",
            )
            try:
                leadership = Leadership(
                    await stack.enter_async_context(log.lead(role)), context.uptime
                )
            finally:
                notice.cancel()
            context.logger.info("leading", role=role)
            await run_together(leadership.keep(), act(Term(log, leadership, settings, context)))

    await keep_standing(bus, context, stand)


class _Metrics:
    def __init__(self, context: Context) -> None:
        self.executor: Executor | None = None
        registry = context.registry
        Gauge(
            "berth_executor_active", "1 while this executor leads.", registry=registry
        ).set_function(lambda: self.executor is not None)
        Gauge(
            "berth_executor_attempts", "Its attempts that hold resources.", registry=registry
        ).set_function(lambda: len(self.executor.running()) if self.executor else 0)
        reports = Counter(
            "berth_executor_reports_total", "Reports sent.", ["type"], registry=registry
        )
        self.reports: dict[type, Counter] = {
            kind: reports.labels(kind.__name__.lower()) for kind in (Started, Stopped, Completed)
        }


class _LeaderTransport(BusTransport):
    def __init__(self, term: Term, metrics: _Metrics) -> None:
        super().__init__(term.log)
        self._leadership = term.leadership
        self._metrics = metrics

    async def report(self, reports: Sequence[Report]) -> None:
        # A deposed executor would call work stopped that only its successor knows of.
        self._leadership.check()
        await super().report(reports)
        for report in reports:
            self._metrics.reports[type(report)].inc()
