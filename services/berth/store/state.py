"""The state topic: a changelog of the engine's facts, whose head has the input positions.

A snapshot is written a few chunks at a time beside the changes, and every commit ends with a head.
"""

from msgspec import Struct, field

from berth.log.base import Positions
from berth.model import topics
from berth.store.changelog import ChangelogHead, ChangelogWriter
from berth.store.documents import STORED_VERSION
from berth.store.journal import JournalMark


class ClockMark(Struct):
    """The pool's time at a commit, and the uptime of the machine that made it."""

    time: int
    uptime: int
    host: str
    boot: str | None


class Head(ChangelogHead):
    journal: JournalMark = field(default_factory=JournalMark)
    # The next offset to read, by input topic and partition.
    inputs: dict[str, dict[int, int]] = {}
    # No input past those offsets was written before this time.
    read_until: int = 0
    clock: ClockMark | None = None
    # How often the topic was lost and written again. Offsets start over each time.
    generation: int = 0
    # Which topics of their names the inputs were read from, and the outputs written to.
    topic_ids: dict[str, str] = {}
    # The decisions before this one went with a topic that was deleted.
    first_seq: int = 1
    # Over how many partitions the keys of `admissions` are spread. 0: not known yet.
    admissions_partitions: int = 0

    def positions(self) -> Positions:
        return {
            (topic, number): offset
            for topic, offsets in self.inputs.items()
            for number, offset in offsets.items()
        }

    def set_positions(self, positions: Positions) -> None:
        self.inputs = {}
        for (topic, number), offset in sorted(positions.items()):
            self.inputs.setdefault(topic, {})[number] = offset

    def leads_to(self, later: "Head") -> bool:
        ids = {head.topic_ids.get(topics.STATE) for head in (self, later)} - {None}
        is_same_topic = self.generation == later.generation and len(ids) < 2
        return is_same_topic and self.changes.end <= later.changes.end


class StateWriter(ChangelogWriter[Head]):
    def __init__(self, head: Head) -> None:
        head.journal.is_broken |= head.v < STORED_VERSION
        head.v = STORED_VERSION
        super().__init__(head)
