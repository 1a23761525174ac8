"""Input events from a file of JSON Lines, and which of them are applied together."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.importers.text import FileError, FileName, Line, place, scan_lines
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


def read_groups(paths: Iterable[FileName]) -> Iterator[Group | BadLine | FileError]:
    """The files as one stream. A group ends when time moves on, or at a tick that says `decide`."""
    group = Group(0, [])
    for path in paths:
        try:
            for line in read_events(path):
                if isinstance(line, BadLine):
                    yield line
                    continue
                time = group.time if line.event.time is None else line.event.time
                if time < group.time:
                    problem = f"`time` goes back from {group.time} to {time}: sort events by time"
                    yield BadLine(path, line.number, problem)
                    continue
                if time > group.time:
                    if group.events:
                        yield group
                    group = Group(time, [])
                group.events.append(line.event)
                if isinstance(line.event, Tick) and line.event.decide:
                    yield group
                    group = Group(time, [])
        except FileError as error:
            yield error
    if group.events:
        yield group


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
