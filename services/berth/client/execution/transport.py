"""How an executor learns what should be running, and says what became of it."""

from collections.abc import AsyncGenerator, Sequence
from typing import Protocol

from berth.client.execution.admissions import Changes, follow_admissions
from berth.log.base import Log
from berth.model.events import Report
from berth.model.topics import REPORTS
from berth.wire.codec import encode


class Transport(Protocol):
    def admissions(self) -> AsyncGenerator[Changes]:
        """First all that should be running, then each change, for ever and through outages.

        The first item must wait until the truth is known: what it leaves out is given up.
        """

    async def report(self, reports: Sequence[Report]) -> None:
        """Deliver the reports in order, or raise `LogUnavailable` to have them sent again."""


class BusTransport:
    """The transport over Kafka or the embedded log. With `node`, it shows that node's work only."""

    def __init__(self, log: Log, node: str | None = None) -> None:
        self._log = log
        self._node = node

    def admissions(self) -> AsyncGenerator[Changes]:
        return follow_admissions(self._log, self._node)

    async def report(self, reports: Sequence[Report]) -> None:
        messages = [(report.id.encode(), encode(report)) for report in reports]
        await self._log.publish_repeatable({REPORTS: messages})
