"""The client for scripts and notebooks."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Coroutine, Iterable, Iterator
from typing import Any, Self, TypeVar, Unpack

from berth.client.api import Client
from berth.client.listings import Explanation, Filters, WorkloadInfo
from berth.client.producing.submissions import After, TaskIds, Time, Workload
from berth.client.target import PathText
from berth.client.values import Admission, Decision, Output, Result
from berth.model.errors import BerthError
from berth.model.events import DEFAULT_GATE

T = TypeVar("T")


class BlockingClient:
    """`Client` without `await`. It has a thread of its own, so it also works where a loop runs."""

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
        self._client = Client(
            bus, pool, kafka_config=kafka_config, tenant=tenant, server=server, token=token
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="berth-client", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def submit(self, **workload: Unpack[Workload]) -> str:
        return self._call(self._client.submit(**workload))

    def submit_many(self, workloads: Iterable[Workload]) -> list[str]:
        return self._call(self._client.submit_many(list(workloads)))

    def submit_array(
        self,
        indexes: str | Iterable[int],
        *,
        max_running: int | None = None,
        max_failures: int | None = None,
        **workload: Unpack[Workload],
    ) -> TaskIds:
        indexes = indexes if isinstance(indexes, str) else list(indexes)
        return self._call(
            self._client.submit_array(
                indexes, max_running=max_running, max_failures=max_failures, **workload
            )
        )

    def retry(self, id: str, *, new_id: str | None = None, **after: Unpack[After]) -> str:
        return self._call(self._client.retry(id, new_id=new_id, **after))

    def cancel(self, *ids: str) -> None:
        self._call(self._client.cancel(*ids))

    def reprioritize(self, id: str, priority: int) -> None:
        self._call(self._client.reprioritize(id, priority))

    def hold(self, *ids: str, gate: str = DEFAULT_GATE, operator: bool = False) -> None:
        self._call(self._client.hold(*ids, gate=gate, operator=operator))

    def release(self, *ids: str, gate: str = DEFAULT_GATE, operator: bool = False) -> None:
        self._call(self._client.release(*ids, gate=gate, operator=operator))

    def cordon(
        self,
        *nodes: str,
        drain: bool = False,
        start: Time | None = None,
        end: Time | None = None,
        reason: str | None = None,
    ) -> None:
        self._call(self._client.cordon(*nodes, drain=drain, start=start, end=end, reason=reason))

    def uncordon(self, *nodes: str) -> None:
        self._call(self._client.uncordon(*nodes))

    def wait_admitted(self, id: str, *, timeout: float | None = None) -> Admission:
        return self._call(self._client.wait_admitted(id, timeout=timeout))

    def wait(self, id: str, *, timeout: float | None = None) -> Result:
        return self._call(self._client.wait(id, timeout=timeout))

    def wait_many(self, ids: Iterable[str], *, timeout: float | None = None) -> list[Result]:
        # A generator that calls this client must not run on the client's own thread.
        ids = ids if isinstance(ids, str) else list(ids)
        return self._call(self._client.wait_many(ids, timeout=timeout))

    def workloads(
        self, *, mine: bool = False, **filters: Unpack[Filters]
    ) -> Iterator[WorkloadInfo]:
        return self._iterate(self._client.workloads(mine=mine, **filters))

    def explain(self, id: str) -> Explanation:
        return self._call(self._client.explain(id))

    def logs(
        self, id: str, *, follow: bool = False, work_dir: PathText | None = None
    ) -> Iterator[Output]:
        return self._iterate(self._client.logs(id, follow=follow, work_dir=work_dir))

    def decisions(self, from_seq: int | None = None, *, follow: bool = True) -> Iterator[Decision]:
        return self._iterate(self._client.decisions(from_seq, follow=follow))

    def _iterate(self, source: AsyncGenerator[T]) -> Iterator[T]:
        # When this is dropped half read, the loop's own hooks close `source`.
        async def next_item() -> T | None:
            return await anext(source, None)

        while (item := self._call(next_item())) is not None:
            yield item

    def _call(self, call: Coroutine[Any, Any, T]) -> T:
        if not self._thread.is_alive():
            call.close()
            raise BerthError("the client was closed: make a new one")
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the call must not go on unseen.

    def _serve(self) -> None:
        # On its way out, the runner cancels what still runs and closes what is still iterated.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
            runner.run(self._client.close())
