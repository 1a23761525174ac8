"""All that the steps since the last commit have to write, and to count once it is written."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from operator import itemgetter

from berth.log.base import Batch, Headers, Message, WithHeaders
from berth.model import topics
from berth.model.decisions import (
    Admitted,
    ConfigAccepted,
    ConfigRejected,
    Decision,
    Evicted,
    Finished,
    Requeued,
)
from berth.model.events import Event
from berth.model.status import Tally
from berth.runtime.invalid import InvalidMessages
from berth.runtime.replies import Reply, message_of
from berth.scheduler.headers import HEADERS
from berth.scheduler.pool_counters import DecisionCounts
from berth.wire.events import InvalidNotice


class Transaction:
    def __init__(self) -> None:
        self.steps = 0
        self.records = 0
        self.size = 0
        self.decided = WithHeaders()
        self.last_seq = 0
        self.counts = DecisionCounts()
        self.configs: list[ConfigAccepted | ConfigRejected] = []
        self.replies: list[Reply] = []
        self.notices: list[InvalidNotice] = []
        self.consumed: Counter[type[Event]] = Counter()
        self.tally = Tally()
        self._messages: dict[str, list[Message]] = defaultdict(list)
        # Readers see a transaction whole, so only each id's last value is worth writing. It is
        # by queue too, or a reader that filters on one could miss the end of an id that is reused.
        self._admissions: dict[tuple[bytes, str], tuple[bytes | None, Headers]] = {}

    def add(self, topic: str, messages: Sequence[Message]) -> None:
        if messages:
            self._messages[topic] += messages
            self.records += len(messages)
            self.size += sum([len(value) for _, value in messages if value])

    def add_notices(self, notices: Sequence[InvalidNotice]) -> None:
        self.notices += notices
        self.add(topics.INVALID, [InvalidMessages.message(notice) for notice in notices])

    def add_replies(self, replies: Sequence[Reply]) -> None:
        self.replies += replies
        for tenant, answer in replies:
            self.add(topics.replies_topic(tenant), [message_of(answer)])

    def add_decisions(self, decisions: Sequence[Decision], values: Sequence[bytes]) -> None:
        """It keeps only their `values`, as what is freed while still in the cache costs less."""
        if not decisions:
            return
        keys, headed, admissions = self.decided.keys, self.decided.headers, self._admissions
        self.decided.values += values
        size = 0
        for decision, value in zip(decisions, values, strict=True):
            kind = type(decision)
            if kind is ConfigAccepted or kind is ConfigRejected:
                self.configs.append(decision)  # type: ignore[arg-type]
                keys.append(None)
                headed.append(HEADERS[kind][None])
                continue
            key, queue = decision.id.encode(), decision.queue  # type: ignore[union-attr]
            keys.append(key)
            headed.append(headers := HEADERS[kind][queue])
            if kind is Admitted or kind is Evicted:
                size += len(value)
                admissions.pop(entry := (key, queue), None)
                admissions[entry] = value, headers
            elif kind is Requeued or (type(decision) is Finished and decision.attempt):
                admissions.pop(entry := (key, queue), None)
                admissions[entry] = None, headers
        self.size += size + sum(map(len, values))
        self.records += len(decisions)
        self.last_seq = decisions[-1].seq
        self.counts.add(decisions)

    def batch(self, without: Container[str] = ()) -> Batch:
        first, entries = itemgetter(0), self._admissions.values()
        admissions = WithHeaders(
            map(first, self._admissions), map(first, entries), map(itemgetter(1), entries)
        )
        whole: Batch = {
            topics.DECISIONS: self.decided,
            **self._messages,
            topics.ADMISSIONS: admissions,
        }
        return {topic: part for topic, part in whole.items() if part and topic not in without}
