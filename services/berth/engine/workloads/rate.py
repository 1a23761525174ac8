"""Token buckets, in whole numbers."""

from berth.model.config import RateLimit
from berth.model.state import Bucket

POD = 10**9


def _per_milli(limit: RateLimit) -> int:
    return max(1, round(limit.per_second * (POD // 1000)))


def level(limit: RateLimit, bucket: Bucket | None, now: int) -> int:
    full = limit.burst * POD
    if bucket is None:
        return full
    return min(full, bucket.level + (now - bucket.time) * _per_milli(limit))


def ready_at(limit: RateLimit | None, bucket: Bucket | None, pods: int, now: int) -> int:
    """When `pods` may start. A gang larger than the burst needs only a full bucket."""
    if limit is None:
        return now
    lacking = min(pods, limit.burst) * POD - level(limit, bucket, now)
    return now + max(0, -(-lacking // _per_milli(limit)))


def take(limit: RateLimit, bucket: Bucket | None, pods: int, now: int) -> Bucket:
    return Bucket(level(limit, bucket, now) - pods * POD, now)
