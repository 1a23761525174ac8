"""The Kafka headers of decisions and admissions, by which a consumer filters without parsing."""

from typing import get_args

from berth.log.base import Headers
from berth.model.decisions import Decision

# A rejection can name any queue.
_MAX_KEPT = 1 << 14


def type_header(type: str) -> Headers:
    return [("type", type.encode())]


class _ByQueue(dict[str | None, Headers]):
    def __init__(self, kind: type[Decision]) -> None:
        self._type = type_header(str(kind.__struct_config__.tag))

    def __missing__(self, queue: str | None) -> Headers:
        if len(self) >= _MAX_KEPT:
            self.clear()
        self[queue] = self._type if queue is None else [*self._type, ("queue", queue.encode())]
        return self[queue]


# By a decision's class and its queue, if it has one.
HEADERS = {kind: _ByQueue(kind) for kind in get_args(Decision)}
