"""Before a term's first step, makes up for output topics that were deleted and made again."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import cast

from prometheus_client import Counter

from berth.engine import Engine
from berth.log.base import Headers, Log, Record, Span, WithHeaders, Writer
from berth.model import topics
from berth.model.decisions import Admitted, Decision, Evicted, UnknownDecision
from berth.runtime.logs import Logger
from berth.scheduler.commit_size import CommitSize
from berth.scheduler.headers import HEADERS, type_header
from berth.store.state import Head, StateWriter
from berth.wire.codec import UNREADABLE, decode_decision, encode

# The others need nothing: each term publishes every status, and the rest is only history.
REPAIRED_TOPICS = (topics.STATE, topics.DECISIONS, topics.ADMISSIONS, topics.JOURNAL)
_HOLDING_STATES = ("admitted", "running", "evicting")
_FIRST_TAIL_OFFSETS = 1000
_IDS_LOGGED = 10
_UNKNOWN = "admission.unknown"
_UNKNOWN_HEADERS = type_header(_UNKNOWN)


class TopicRepair:
    def __init__(
        self, log: Log, writer: Writer, commit_size: CommitSize, logger: Logger, remade: Counter
    ) -> None:
        self._log = log
        self._writer = writer
        self._commit_size = commit_size
        self._logger = logger
        self._remade = remade

    async def run(self, engine: Engine, head: Head) -> None:
        """The new ids go into `head` last, so that the next term finishes what this one began."""
        ids, known = await self._log.topic_ids(REPAIRED_TOPICS), head.topic_ids
        remade = {topic for topic, id in ids.items() if known.get(topic, id) != id}
        if topics.STATE in remade:
            # Reading the inputs from their beginning would run old work again.
            self._logger.warning(
                "the pool's topics seem to be copies, and are taken to have the same offsets"
            )
            known.clear()
            remade.clear()
        if topics.ADMISSIONS in ids.keys() - known.keys() and await self._lacks_admissions(engine):
            known[topics.ADMISSIONS] = ""
            await self._writer.commit({topics.STATE: StateWriter(head).close_commit()})
            remade.add(topics.ADMISSIONS)

        await self._fix_partitions(head, is_remade=topics.ADMISSIONS in remade)
        if topics.DECISIONS in remade:
            head.first_seq = await self._oldest_seq() or engine.seq + 1
            self._report(topics.DECISIONS, "`seq` goes on, and the earlier decisions are lost")
        if topics.JOURNAL in remade:
            head.journal.is_broken = True
            self._report(topics.JOURNAL, "`berth replay` starts from here")
        if topics.ADMISSIONS in remade:
            await self._write_admissions(engine)
            self._report(topics.ADMISSIONS, "it has been written again from the decisions")
        known |= ids

    async def _fix_partitions(self, head: Head, *, is_remade: bool) -> None:
        """If a key moved to an added partition, its old entry would stay where it was, for ever."""
        spans = await self._log.spans(topics.ADMISSIONS)
        is_new = is_remade or not any(span.end for span in spans.values())
        if is_new or not 0 < head.admissions_partitions <= len(spans):
            head.admissions_partitions = len(spans)
        if used := head.admissions_partitions:
            self._writer.keep_to(topics.ADMISSIONS, used)
        if used < len(spans):
            self._logger.warning(
                "partitions were added to a topic, and stay unused: to use them, stop the "
                "schedulers, delete the topic, and create it with as many as you want",
                topic=f"{self._log.pool}.{topics.ADMISSIONS}",
                used=used,
            )

    def _report(self, topic: str, consequence: str) -> None:
        self._remade.labels(topic).inc()
        self._logger.error(
            f"a topic was deleted and made again: {consequence}", topic=f"{self._log.pool}.{topic}"
        )

    async def _lacks_admissions(self, engine: Engine) -> bool:
        """Format 1 kept no ids. A topic that is too short for the work was made again, though."""
        offsets = sum(span.end for span in (await self._log.spans(topics.ADMISSIONS)).values())
        return offsets < engine.view.pool().objects["workloads"] and offsets < len(_holders(engine))

    async def _write_admissions(self, engine: Engine) -> None:
        """In one commit if they fit. If not, readers are told that the topic is not whole yet."""
        messages, size = WithHeaders(), 0
        async with aclosing(self._admissions(engine)) as entries:
            async for key, value, headers in entries:
                if size >= self._commit_size.bytes:
                    messages.insert(0, topics.ANY_KEY, _unknown(engine), _UNKNOWN_HEADERS)
                    await self._commit(messages, size)
                    messages, size = WithHeaders(), 0
                messages.add(key, value, headers)
                size += len(value)
        messages.add(topics.ANY_KEY, None, [])
        await self._commit(messages, size)

    async def _commit(self, admissions: WithHeaders, size: int) -> None:
        with self._commit_size.timing(size):
            await self._writer.commit({topics.ADMISSIONS: admissions})

    async def _admissions(self, engine: Engine) -> AsyncGenerator[tuple[bytes, bytes, Headers]]:
        """The very bytes of each decision, or an executor would take it for another attempt."""
        holders = _holders(engine)
        offsets = await self._find_decisions(holders)
        if offsets:
            span = Span(min(offsets.values()), max(offsets.values()) + 1)
            async with aclosing(self._decisions(span, offsets)) as records:
                async for record in records:
                    if record.key and record.value and record.offset == offsets[record.key]:
                        holders.remove(record.key)
                        decision = cast(Decision, _decision_in(record))
                        headers = HEADERS[type(decision)][getattr(decision, "queue", None)]
                        yield record.key, record.value, headers
        if holders:
            self._logger.error(
                "the decisions that admitted some work are gone: an executor that knows of that "
                "work keeps it, and no other can learn of it. Cancel any that does not run",
                workloads=len(holders),
                ids=[key.decode() for key in sorted(holders)[:_IDS_LOGGED]],
            )
        for key in sorted(holders):
            yield key, _unknown(engine, key.decode()), _UNKNOWN_HEADERS

    async def _find_decisions(self, holders: set[bytes]) -> dict[bytes, int]:
        """The offset of each one's last admission or eviction, in ever longer tails."""
        oldest, end = await self._decisions_span()
        offsets: dict[bytes, int] = {}
        reach = _FIRST_TAIL_OFFSETS
        while end > oldest and (wanted := holders - offsets.keys()):
            start = max(oldest, end - reach)
            async for record in self._decisions(Span(start, end), wanted):
                if record.key and isinstance(_decision_in(record), Admitted | Evicted):
                    offsets[record.key] = record.offset
            end, reach = start, 2 * reach
        return offsets

    async def _oldest_seq(self) -> int | None:
        async with aclosing(self._log.read(topics.DECISIONS)) as batches:
            async for records in batches:
                return getattr(_decision_in(records[0]), "seq", None)
        return None

    async def _decisions_span(self) -> Span:
        return (await self._log.spans(topics.DECISIONS)).get(topics.DECISIONS_PARTITION, Span(0, 0))

    async def _decisions(self, span: Span, keys: Collection[bytes]) -> AsyncGenerator[Record]:
        start = {topics.DECISIONS_PARTITION: span.start}
        async with aclosing(self._log.read(topics.DECISIONS, start)) as batches:
            async for records in batches:
                for record in records:
                    if record.offset >= span.end:
                        return
                    if record.key in keys:
                        yield record


def _holders(engine: Engine) -> set[bytes]:
    return {each.id.encode() for each in engine.view.workloads() if each.state in _HOLDING_STATES}


def _decision_in(record: Record) -> object:
    try:
        return decode_decision(record.value or b"")
    except UNREADABLE:
        return None


def _unknown(engine: Engine, id: str | None = None) -> bytes:
    """To a reader it is of no type that it knows, and so it leaves what the reader knew."""
    return encode(UnknownDecision(type=_UNKNOWN, seq=engine.seq, time=engine.now, id=id))
