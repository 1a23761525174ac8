"""Messages for a running command that has a `runnerChannel`. They travel as requests for output."""

from typing import Protocol

from berth.client.output.fetcher import OutputFetcher
from berth.client.producing.bus_tracker import BusTracker
from berth.client.target import Server, Target
from berth.client.values import Admission
from berth.log import Bus
from berth.log.base import LogUnavailable
from berth.model.errors import BerthError
from berth.model.output import Delivery, JobMessage, OutputRequested, OutputState

_STARTING_SECONDS = 5


class Messenger(Protocol):
    async def tell(self, id: str, text: str) -> None:
        """Hand `text` to the first pod of work that has been admitted, or raise."""

    async def close(self) -> None: ...


def messenger_for(target: Target) -> Messenger:
    return _ThroughServer(target) if isinstance(target, Server) else _OnTheBus(target)


async def deliver(
    fetcher: OutputFetcher, sender: str, id: str, run: tuple[str, int, int], text: str
) -> None:
    """`run` is the node of the first pod, the admission's `seq`, and the attempt."""
    node, seq, attempt = run
    request = OutputRequested(
        request_id="-",
        node=node,
        id=id,
        admission_seq=seq,
        attempt=attempt,
        wait_seconds=_STARTING_SECONDS,
        message=text,
    )
    if (answer := await fetcher.ask(request, fetcher.throttle_of(sender))) is None:
        raise LogUnavailable(f"the agent on {node} does not answer: `berth nodes` shows its state")
    if answer.state is not OutputState.RUNNING:
        raise BerthError(f"{id} does not run on {node} now")
    if not answer.delivered:
        raise BerthError(f"the command of {id} takes no messages: it has no `runnerChannel`")


class _OnTheBus:
    def __init__(self, bus: Bus) -> None:
        self._log = bus.open()
        self._fetcher, self._tracker = OutputFetcher(self._log), BusTracker(self._log)
        self._admissions: dict[str, Admission] = {}

    async def tell(self, id: str, text: str) -> None:
        admission = self._admissions.pop(id, None) or await self._tracker.admission(id)
        if (node := next(iter(admission.pod_sets[0].nodes), None)) is None:
            raise BerthError(f"{id} runs on no node of Berth's")
        await deliver(self._fetcher, "", id, (node, admission.seq, admission.attempt), text)
        self._admissions[id] = admission

    async def close(self) -> None:
        await self._fetcher.close()
        await self._tracker.close()
        await self._log.close()


class _ThroughServer:
    def __init__(self, server: Server) -> None:
        from berth.client.http import Connection

        self._connection = Connection(server)

    async def tell(self, id: str, text: str) -> None:
        from berth.client.http import segment

        path = f"/workloads/{segment(id)}/message"
        await self._connection.call("POST", path, Delivery, body=JobMessage(text=text))

    async def close(self) -> None:
        await self._connection.close()
