"""A pool's MQTT topics. Each starts with the pool's name."""

import re
from typing import Literal

from berth.model.errors import BerthError
from berth.model.limits import MAX_NAME_LENGTH

Channel = Literal["stats", "reports", "decisions", "admissions", "output-requests", "output"]

EVERY_NODE = "+"

# A broker drops the connection of whoever uses a control character or a noncharacter in a topic.
_NONCHARACTERS = "".join(
    chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF)
)
_UNFIT = re.compile(f"[/+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_NONCHARACTERS}]")


def fits_a_level(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and not _UNFIT.search(name)


def client_id(*names: str) -> str:
    """Mosquitto's auth plug-ins deny all topics to an id with a `/`, `+` or `#`."""
    return ":".join(names)


class Topics:
    def __init__(self, pool: str) -> None:
        if not fits_a_level(pool) or pool.startswith("$"):
            raise BerthError(f"the pool {pool!r} cannot start an MQTT topic: give another --pool")
        self._pool = pool
        # Retained: how far the bridge has forwarded the decisions.
        self.position = f"{pool}/bridge/position"

    def of(self, node: str, channel: Channel) -> str:
        return f"{self._pool}/nodes/{node}/{channel}"

    def part(self, node: str, name: str) -> str:
        """Where a part of a node's list is."""
        return f"{self.of(node, 'admissions')}/{name}"

    def split(self, topic: str) -> tuple[str, str] | None:
        """The node and the channel, if `topic` is a node's."""
        match topic.split("/"):
            case [self._pool, "nodes", node, channel]:
                return node, channel
        return None
