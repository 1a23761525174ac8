"""What became of submissions that were just sent: a short look, which never fails."""

import time
from collections.abc import Sequence
from contextlib import suppress

from berth.client.decisions import decisions_span, read_decision
from berth.log.base import Log, LogError, LogUnavailable, Reader
from berth.model.decisions import Queued, Rejected, UnknownDecision
from berth.model.topics import DECISIONS, DECISIONS_PARTITION

# Seconds without an answer. A repeated id never gets one, so that is looked into first.
_BEFORE_SUSPECTING_A_REPEAT = 0.5
_BEFORE_GIVING_UP = 1.5
_BATCH = 5000


async def next_decision_offset(log: Log) -> int | None:
    """None for a producer that has no right to read the decisions."""
    try:
        return (await decisions_span(log)).end
    except LogError:
        return None


class Receipts:
    def __init__(self, ids: Sequence[str]) -> None:
        self.rejected: list[Rejected] = []
        self.repeated: list[str] = []
        self._open = {id.encode(): id for id in ids}

    @property
    def unanswered(self) -> list[str]:
        return list(self._open.values())

    async def collect(self, log: Log, offset: int, *, may_repeat: bool) -> None:
        """Read the answers from `offset`, the end of the decisions before the ids were sent."""
        with suppress(LogError, LogUnavailable):
            async with log.follow([DECISIONS], {DECISIONS_PARTITION: offset}) as reader:
                await self._listen(reader, _BEFORE_SUSPECTING_A_REPEAT)
                if self._open and may_repeat:
                    with suppress(LogError):
                        await self._find_repeats(log, reader)
                await self._listen(reader, _BEFORE_GIVING_UP)

    async def _listen(self, reader: Reader, patience: float) -> None:
        deadline = time.monotonic() + patience
        while self._open and time.monotonic() < deadline:
            if await self._take_answers(reader):
                deadline = time.monotonic() + patience

    async def _take_answers(self, reader: Reader) -> bool:
        before = len(self._open)
        for record in await reader.poll(_BATCH, 0.05):
            if record.key and record.key in self._open:
                answer = read_decision(record)
                if isinstance(answer, Queued | Rejected | UnknownDecision):
                    del self._open[record.key]
                if isinstance(answer, Rejected):
                    self.rejected.append(answer)
        return len(self._open) < before

    async def _find_repeats(self, log: Log, reader: Reader) -> None:
        """An id that the state holds, though no decision since has queued it, was there before."""
        from berth.store import load_engine

        engine = await load_engine(log)
        live = {workload.id for workload in engine.view.workloads()}
        ends = await reader.ends()
        while not reader.reached(ends):
            await self._take_answers(reader)
        for key, id in list(self._open.items()):
            if id in live or engine.view.explain(id, engine.now):
                self.repeated.append(self._open.pop(key))
