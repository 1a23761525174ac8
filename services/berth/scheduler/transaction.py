"""All that the steps since the last commit have to write, and to count once it is written."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from berth.log.base import Batch, Message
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
from berth.model.replies import Answered
from berth.model.status import Tally
from berth.runtime.invalid import InvalidMessages
from berth.wire.codec import encode
from berth.wire.events import InvalidNotice


class Transaction:
    def __init__(self) -> None:
        self.steps = 0
        self.records = 0
        self.size = 0
        self.decisions: list[Decision] = []
        self.configs: list[ConfigAccepted | ConfigRejected] = []
        self.answers: list[Answered] = []
        self.notices: list[InvalidNotice] = []
        self.consumed: Counter[type[Event]] = Counter()
        self.tally = Tally()
        self._messages: dict[str, list[Message]] = defaultdict(list)
        # Readers see a transaction whole, so only each id's last value is worth writing.
        self._admissions: dict[bytes, bytes | None] = {}

    def add(self, topic: str, messages: Sequence[Message]) -> None:
        if messages:
            self._messages[topic] += messages
            self.records += len(messages)
            self.size += sum([len(value) for _, value in messages if value])

    def add_notices(self, notices: Sequence[InvalidNotice]) -> None:
        self.notices += notices
        self.add(topics.INVALID, [InvalidMessages.message(notice) for notice in notices])

    def add_answers(self, answers: Sequence[tuple[str | None, Answered]]) -> None:
        for tenant, answer in answers:
            self.answers.append(answer)
            self.add(topics.replies_topic(tenant), [(answer.request_id.encode(), encode(answer))])

    def add_decisions(self, decisions: Sequence[Decision]) -> None:
        messages: list[Message] = []
        for decision in decisions:
            value = encode(decision)
            if type(decision) is ConfigAccepted or type(decision) is ConfigRejected:
                self.configs.append(decision)
                messages.append((None, value))
                continue
            key = decision.id.encode()  # type: ignore[union-attr]
            messages.append((key, value))
            if type(decision) is Admitted or type(decision) is Evicted:
                self._admissions[key] = value
                self.size += len(value)
            elif type(decision) is Requeued or (type(decision) is Finished and decision.attempt):
                self._admissions[key] = None
        self.decisions += decisions
        self.add(topics.DECISIONS, messages)

    def batch(self) -> Batch:
        if not self._admissions:
            return self._messages
        return {**self._messages, topics.ADMISSIONS: list(self._admissions.items())}
