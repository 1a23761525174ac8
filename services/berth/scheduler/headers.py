"""The Kafka headers of decisions and admissions, by which a consumer filters without parsing."""

from functools import lru_cache

from berth.log.base import Headers
from berth.model.decisions import Decision

_CACHED = 1 << 14


def type_header(type: str) -> Headers:
    return [("type", type.encode())]


@lru_cache(maxsize=_CACHED)
def headers_of(kind: type[Decision], queue: str | None) -> Headers:
    headers = type_header(str(kind.__struct_config__.tag))
    return headers if queue is None else [*headers, ("queue", queue.encode())]
