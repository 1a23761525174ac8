"""A fast wrong answer fails: every run's decisions go through the tests' independent auditor."""

import asyncio
from collections import Counter
from collections.abc import Iterable

import orjson

from berth.log import Bus
from berth.model import topics
from tests.support.auditor import Auditor


class WrongAnswer(AssertionError):
    pass


def require(condition: object, problem: str) -> None:
    if not condition:
        raise WrongAnswer(problem)


class Audit:
    def __init__(self, *, nodes: bool = False) -> None:
        """With `nodes` it checks placements, and must be told the nodes and the submissions."""
        self._auditor = Auditor(nodes=nodes)
        # Decisions by type, and outcomes.
        self.counts: Counter[str] = self._auditor.counts

    def add_events(self, values: Iterable[bytes]) -> None:
        for value in values:
            self._auditor.event(orjson.loads(value))

    def add_decisions(self, values: Iterable[bytes]) -> None:
        for value in values:
            self._auditor.decision(orjson.loads(value))

    def add_pool(self, bus: Bus) -> None:
        async def read() -> None:
            async with bus.open() as log:
                async for records in log.read(topics.DECISIONS):
                    self.add_decisions(record.value or b"" for record in records)

        asyncio.run(read())

    def expect(self, what: str, count: int) -> None:
        found = self.counts[what]
        require(found == count, f"expected {count:,} of {what}, and found {found:,}")

    def expect_all_succeeded(self, submitted: int) -> None:
        self._auditor.check_drained()
        self.expect("workload.queued", submitted)
        self.expect("Succeeded", submitted)


def audit_pool(bus: Bus) -> Audit:
    audit = Audit()
    audit.add_pool(bus)
    return audit
