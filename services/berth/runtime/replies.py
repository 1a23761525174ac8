"""Gets answers to their topics, or does without: a missing topic or right must stop no service."""

import collections
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager

from prometheus_client import Counter

from berth.log.base import Log, LogError, LogUnavailable, Message
from berth.model import topics
from berth.model.replies import Answered, Cause, Result
from berth.runtime.context import Context
from berth.wire.codec import encode
from berth.wire.events import InvalidNotice, request_in

# (the tenant who asked, the answer)
Reply = tuple[str | None, Answered]

_ASK_AGAIN_MILLIS = 2000


def refusal(data: bytes | None, notice: InvalidNotice, time: int) -> Answered | None:
    """The answer to an invalid message, if its `requestId` can be read. Its `after_seq` is 0."""
    request_id, id = request_in(data)
    if request_id is None:
        return None
    return Answered(
        request_id=request_id,
        result=Result.REFUSED,
        reason=Cause.INVALID,
        message=notice.message,
        time=time,
        after_seq=0,
        id=id,
    )


def message_of(answer: Answered) -> Message:
    return answer.request_id.encode(), encode(answer)


class ReplyMetrics:
    def __init__(self, context: Context) -> None:
        self._answers = Counter(
            "berth_answers_total",
            "Answers to requests that were written.",
            ["result", "reason"],
            registry=context.registry,
        )
        for result in Result.APPLIED, Result.REPEATED:
            self._answers.labels(result, "")
        self.dropped = Counter(
            "berth_dropped_answers_total",
            "Answers that were not written, for want of a replies topic or the right to write it.",
            registry=context.registry,
        )

    def count(self, replies: Iterable[Reply]) -> None:
        counts = collections.Counter((answer.result, answer.reason or "") for _, answer in replies)
        for labels, count in counts.items():
            self._answers.labels(*labels).inc(count)


class ReplyTopics:
    """Knows which of the replies topics this user can write."""

    def __init__(self, log: Log, context: Context, metrics: ReplyMetrics) -> None:
        self._log = log
        self._context = context
        self._metrics = metrics
        self._open: set[str | None] = set()
        # By tenant: when to look again.
        self._closed: dict[str | None, int] = {}

    async def prepare(self, tenants: Iterable[str | None]) -> None:
        """Make their topics if they are missing, and warn of those that cannot be written."""
        now = self._context.uptime()
        if due := {t for t in tenants if t not in self._open and self._closed.get(t, now) <= now}:
            await self._look_at(due)

    @asynccontextmanager
    async def writing(self, replies: Sequence[Reply]) -> AsyncIterator[set[str]]:
        """Around the write of `replies`. It gives the topics that must be left out of it."""
        tenants = {tenant for tenant, _ in replies}
        await self.prepare(tenants)
        try:
            yield {topics.replies_topic(tenant) for tenant in tenants - self._open}
        except LogError as error:
            # A right that was taken away since we looked is no reason to stop for good.
            if (written := tenants & self._open) and await self._look_at(written):
                raise LogUnavailable(str(error)) from error
            raise
        kept = [reply for reply in replies if reply[0] in self._open]
        self._metrics.count(kept)
        self._metrics.dropped.inc(len(replies) - len(kept))

    async def _look_at(self, tenants: Collection[str | None]) -> bool:
        """Says whether any is closed."""
        by_topic = {topics.replies_topic(tenant): tenant for tenant in tenants}
        problems = await self._log.unwritable(sorted(by_topic))
        for topic, tenant in by_topic.items():
            if topic not in problems:
                self._open.add(tenant)
                self._closed.pop(tenant, None)
                continue
            if tenant not in self._closed:
                option = "" if tenant is None else f" --tenant {tenant}"
                self._context.logger.warning(
                    f"requests get no answer on {self._log.pool}.{topic}: have an administrator "
                    f"add the topic and the ACLs that `berth init --print{option}` shows",
                    cause=problems[topic],
                )
            self._open.discard(tenant)
            self._closed[tenant] = self._context.uptime() + _ASK_AGAIN_MILLIS
        return bool(problems)
