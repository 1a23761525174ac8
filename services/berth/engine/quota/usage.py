"""What is remembered of the use of queues, cohorts and users."""

from collections.abc import Mapping

from berth.engine.quota import decay
from berth.model.config import Usage
from berth.model.limits import to_millis
from berth.model.state import Consumption, Subject

Records = dict[Subject, Consumption]
Amounts = Mapping[str, int]

HOUR = 3_600_000
NO_RECORD = Consumption(0)


class Memory:
    """The records as one scope sees them.

    Scores are as of the last change to any of its work, and so depend on facts alone. Within a
    half-life, a score only rises until its subject changes.
    """

    def __init__(self, records: Records, rules: Usage | None) -> None:
        self.records = records
        self.half_life = to_millis((rules or Usage()).half_life_seconds)
        self._lookahead = to_millis((rules or Usage()).lookahead_seconds)
        self.as_of = 0

    def sums(self, subject: Subject, time: int) -> dict[str, int]:
        record, half_life = self.records.get(subject, NO_RECORD), self.half_life
        held, end = record.held, max(time, record.time)
        return {
            name: decay.advanced(total, held.get(name, 0), record.time, end, half_life)
            for name, total in record.decayed.items()
        }

    def with_lookahead(self, subject: Subject, held: Amounts, time: int) -> dict[str, int]:
        sums, ahead = self.sums(subject, time), self._lookahead * decay.weight(time, self.half_life)
        for name, amount in held.items():
            sums[name] = sums.get(name, 0) + amount * ahead
        return sums

    def used(self, subject: Subject, time: int) -> dict[str, int]:
        """In thousandths times milliseconds."""
        weight = decay.weight(time, self.half_life)
        return {name: total // weight for name, total in self.sums(subject, time).items()}
