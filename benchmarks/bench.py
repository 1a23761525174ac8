"""What every case is given: its sizes, a scratch directory and a broker."""

import os
import uuid
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from berth.log import KAFKA_SCHEME, Bus
from tests.support.kafka import Broker

# Tests hurry a broker's cleaning and switch off its optimizing compiler. A benchmark must not.
_KAFKA_DEFAULTS = {"log.cleaner.backoff.ms": 15_000, "log.retention.check.interval.ms": 300_000}
_JVM_OPTIONS = "-Xms1g -Xmx1g"


class Bench(ExitStack):
    def __init__(self, directory: Path, scale: float = 1, runs: int = 3) -> None:
        super().__init__()
        self.scale, self.runs = scale, runs
        self.notes: list[str] = []
        self._directory = directory

    def size(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def seconds(self, full: float) -> float:
        return full * max(self.scale, 0.05)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def new_directory(self) -> Path:
        directory = self._directory / _new_name()
        directory.mkdir()
        return directory

    def kafka_bus(self) -> Bus:
        return Bus(KAFKA_SCHEME + self._kafka, _new_name())

    def embedded_bus(self) -> Bus:
        return Bus(str(self.new_directory() / "log.db"), _new_name())

    @cached_property
    def _kafka(self) -> str:
        if given := os.environ.get("BERTH_TEST_KAFKA"):
            return given.removeprefix(KAFKA_SCHEME)
        os.environ.setdefault("KAFKA_JVM_OPTS", _JVM_OPTIONS)
        return str(self.enter_context(Broker(self.new_directory(), _KAFKA_DEFAULTS)).address)


def _new_name() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"
