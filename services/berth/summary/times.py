"""Points in time as reports write them."""

from functools import lru_cache
from time import gmtime, strftime


def rfc3339(millis: int) -> str:
    return f"{_second(millis // 1000)}.{millis % 1000:03}Z"


@lru_cache(maxsize=1024)
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))
