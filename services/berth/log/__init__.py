"""One log interface, with Kafka and an embedded SQLite file behind it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from berth.log.base import Log, LogError

KAFKA_SCHEME = "kafka://"
DEFAULT_POOL = "berth"

_ADDRESS = re.compile(r"://|^kafka:|^[^/]*:\d+$")


def state_directory() -> Path:
    """Where Berth keeps a user's files, so that commands agree from any directory."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "berth"


def default_bus() -> str:
    return str(state_directory() / "log.db")


class Bus(NamedTuple):
    """Where a pool lives: `kafka://host:port[,host:port]`, or the file of an embedded log."""

    address: str
    pool: str = DEFAULT_POOL
    kafka_config: Path | None = None

    def is_missing(self) -> bool:
        """Whether it names a file that is not there, and that opening it would create."""
        return not _ADDRESS.search(self.address) and not os.path.exists(  # noqa: PTH110
            os.path.expanduser(self.address)  # noqa: PTH111
        )

    def require(self) -> None:
        """For those who only look: a misspelt file is not an empty pool. The default is no slip."""
        if self.is_missing() and self.address != default_bus():
            raise LogError(
                f"There is no log at {self.address}. Check --bus and BERTH_BUS, or start a pool "
                "there with `berth up`."
            )

    def open(self) -> Log:
        """The pool's log, which connects on first use. Use it with `async with`."""
        # Imported here, so that a command pays only for the client that it uses.
        if self.address.startswith(KAFKA_SCHEME):
            from berth.log.kafka import KafkaLog

            return KafkaLog(self.address.removeprefix(KAFKA_SCHEME), self.pool, self.kafka_config)
        if _ADDRESS.search(self.address):
            raise LogError(
                "The bus looks like an address, but does not start with kafka://. "
                "Write kafka://HOST:PORT, or ./NAME for the file of an embedded log."
            )
        from berth.log.sqlite import SqliteLog

        return SqliteLog(Path(self.address), self.pool)
