"""Input events from a file of JSON Lines, and which of them are applied together."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.importers.text import FileName, Line, place, scan_lines
from berth.model.events import Event, Tick
from berth.wire.events import MAX_CONFIG_MESSAGE_BYTES, InvalidEvent, decode_event


class EventLine(NamedTuple):
    number: int
    event: Event
    # The line as written, with the fields that `event` does not know.
    data: bytes


class BadLine(NamedTuple):
    path: FileName
    number: int
    problem: str

    def __str__(self) -> str:
        return f"{place(self.path, self.number)}: {self.problem}"


class Group(NamedTuple):
    """Events that are applied together."""

    time: int
    events: list[Event]


class Grouping:
    """A group ends when the time moves on, or with a tick that says `decide`."""

    def __init__(self) -> None:
        self.open = Group(0, [])

    def goes_back(self, event: Event) -> bool:
        return event.time is not None and event.time < self.open.time

    def add(self, event: Event) -> Iterator[Group]:
        """The groups that `event` ends. It must not go back."""
        if event.time is not None and event.time > self.open.time:
            if self.open.events:
                yield self.open
            self.open = Group(event.time, [])
        self.open.events.append(event)
        if isinstance(event, Tick) and event.decide:
            yield self.open
            self.open = Group(self.open.time, [])


def read_events(path: FileName) -> Iterator[EventLine | BadLine]:
    """Stream the events of a file, and what is wrong with each line that holds none."""
    return events_in(path, scan_lines(path, MAX_CONFIG_MESSAGE_BYTES, is_json=True))


def events_in(path: FileName, lines: Iterable[Line]) -> Iterator[EventLine | BadLine]:
    for number, text, fault in lines:
        if fault:
            yield BadLine(path, number, fault)
        elif data := text.strip().encode():
            try:
                yield EventLine(number, decode_event(data), data)
            except InvalidEvent as error:
                yield BadLine(path, number, f"{error}{_hint(data)}")


def _hint(data: bytes) -> str:
    if data == b"{":
        return ". Each event must be on one line: `jq -c .` rewrites a file that way"
    if data.startswith(b"["):
        return ". Put each event on a line of its own: `jq -c '.[]'` does that for a list"
    if data.startswith((b"#", b"//", b"```")):
        return ". JSON Lines has no comments or code fences: remove this line"
    return ""
