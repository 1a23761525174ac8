"""The names under which a pool, a node or a workload has files on this machine."""

import hashlib
import re
from functools import lru_cache
from pathlib import Path

from berth.log import KAFKA_SCHEME


@lru_cache(maxsize=64)
def file_name(text: str) -> str:
    """A name that is safe in any directory, readable, and different for different texts."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', text)[:64].lstrip('.-')}_{digest}"


def pool_file_name(pool: str, bus: str | None) -> str:
    """A directory name for a pool's local state, which a new list of brokers does not change."""
    if bus is None or bus.startswith(KAFKA_SCHEME):
        return file_name(pool)
    return file_name(f"{pool} {Path(bus).expanduser().resolve()}")
