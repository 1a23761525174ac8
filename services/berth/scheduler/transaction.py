"""All that the steps since the last commit have to write, and to count once it is written."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence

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
from berth.scheduler.headers import headers_of
from berth.wire.codec import encode
from berth.wire.events import InvalidNotice


class Transaction:
    def __init__(self) -> None:
        self.steps = 0
        self.records = 0
        self.size = 0
        self.decisions: list[Decision] = []
        self.configs: list[ConfigAccepted | ConfigRejected] = []
        self.replies: list[Reply] = []
        self.notices: list[InvalidNotice] = []
        self.consumed: Counter[type[Event]] = Counter()
        self.tally = Tally()
        self._messages: dict[str, list[Message]] = defaultdict(list)
        self._decided = WithHeaders()
        # Readers see a transaction whole, so only each id's last value is worth writing. It is
        # by queue too, or a reader that filters on one could miss the end of an id that is reused.
        self._admissions: dict[tuple[bytes, str], tuple[Message, Headers]] = {}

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

    def add_decisions(self, decisions: Sequence[Decision]) -> None:
        messages, headed, admissions = self._decided, self._decided.headers, self._admissions
        for decision in decisions:
            value = encode(decision)
            self.size += len(value)
            if type(decision) is ConfigAccepted or type(decision) is ConfigRejected:
                self.configs.append(decision)
                messages.add((None, value), headers_of(type(decision), None))
                continue
            key, queue = decision.id.encode(), decision.queue  # type: ignore[union-attr]
            message: Message = key, value
            messages.append(message)
            headed.append(headers := headers_of(type(decision), queue))
            if type(decision) is Admitted or type(decision) is Evicted:
                self.size += len(value)
            elif type(decision) is Requeued or (type(decision) is Finished and decision.attempt):
                message = key, None
            else:
                continue
            admissions.pop(entry := (key, queue), None)
            admissions[entry] = message, headers
        self.decisions += decisions
        self.records += len(decisions)

    def batch(self, without: Container[str] = ()) -> Batch:
        admissions = WithHeaders(self._admissions.values())
        whole = {topics.DECISIONS: self._decided, **self._messages, topics.ADMISSIONS: admissions}
        return {topic: part for topic, part in whole.items() if part and topic not in without}
