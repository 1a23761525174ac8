"""Reading back a folder that a simulation wrote."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path

from berth.engine import Engine
from berth.importers.event_lines import Group, read_groups
from berth.importers.text import FileError, read_lines
from berth.model.decisions import AnyDecision
from berth.model.errors import BerthError
from berth.model.limits import MAX_CONFIG_BYTES
from berth.sim.virtual import DECISIONS_FILE, EVENTS_FILE
from berth.store.replay import Difference, Verification
from berth.wire.codec import UNREADABLE, decode_decision, encode

_MAX_DECISION_LENGTH = 16 * MAX_CONFIG_BYTES


def check_folder(folder: Path) -> None:
    missing = [name for name in (EVENTS_FILE, DECISIONS_FILE) if not (folder / name).is_file()]
    if missing:
        runs = " or ".join(str(file.parent) for file in sorted(folder.glob(f"*/{EVENTS_FILE}")))
        wanted = runs or "a folder that `berth simulate` wrote"
        raise BerthError(f"{folder} has no {missing[0]}: give {wanted}")


def read_steps(folder: Path) -> Iterator[Group]:
    for item in read_groups([folder / EVENTS_FILE]):
        if not isinstance(item, Group):
            raise BerthError(str(item))
        yield item


def read_decisions(folder: Path) -> Iterator[AnyDecision]:
    for number, line in _decision_lines(folder):
        try:
            yield decode_decision(line)
        except UNREADABLE as error:
            raise FileError(folder / DECISIONS_FILE, number, f"no decision: {error}") from None


def _decision_lines(folder: Path) -> Iterator[tuple[int, bytes]]:
    lines = enumerate(read_lines(folder / DECISIONS_FILE, _MAX_DECISION_LENGTH), 1)
    return ((number, line.encode()) for number, line in lines if line.strip())


def verify_folder(folder: Path, on_progress: Callable[[int], None]) -> Verification:
    """Decide the events again, and compare each decision byte for byte."""
    steps = confirmed = 0

    def replayed() -> Iterator[bytes]:
        nonlocal steps
        engine = Engine()
        for now, events in read_steps(folder):
            steps += 1
            yield from map(encode, engine.advance(events, now))
            on_progress(confirmed)

    for old, new in zip_longest((line for _, line in _decision_lines(folder)), replayed()):
        if old != new:
            return Verification(steps, confirmed, 1, Difference(confirmed + 1, old, new))
        confirmed += 1
    return Verification(steps, confirmed, 1, None)
