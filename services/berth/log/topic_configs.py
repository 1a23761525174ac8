"""The configs that a pool's topics need on Kafka, and the risks of any others."""

from collections.abc import Iterator, Mapping

from berth.log.layout import COMPACTION_LAG_MS, DAY, MIB, MINUTE, settings_of

REPLICAS = 3
_BATCH_OVERHEAD_BYTES = 4096
_NO_LIMIT = "-1"
# Some managed services allow no more. A larger record is compressed, to fit all the same.
ENOUGH_MESSAGE_BYTES = 8 * MIB


def in_sync_needed(replicas: int) -> int:
    return 2 if replicas >= REPLICAS else 1


def kafka_configs(topic: str, replicas: int) -> dict[str, str]:
    settings = settings_of(topic)
    configs: dict[str, object] = {
        # First, since a cluster's policy may refuse any topic without it.
        "min.insync.replicas": in_sync_needed(replicas),
        "max.message.bytes": settings.max_record_bytes + _BATCH_OVERHEAD_BYTES,
    }
    if settings.compacted:
        configs |= {
            "cleanup.policy": "compact",
            "delete.retention.ms": settings.retention_ms,
            "min.compaction.lag.ms": COMPACTION_LAG_MS,
            # The newest segment is never compacted, so it is as small as the largest record allows.
            "segment.bytes": settings.max_record_bytes + MIB,
            "segment.ms": 10 * MINUTE,
        }
    else:
        configs |= {
            "cleanup.policy": "delete",
            "retention.ms": settings.retention_ms,
            "retention.bytes": _NO_LIMIT,
            "segment.ms": min(settings.retention_ms // 4, 7 * DAY),
        }
    if settings.is_input:
        configs["message.timestamp.type"] = "LogAppendTime"
    return {name: str(value) for name, value in configs.items()}


def managed_configs(topic: str, replicas: int) -> dict[str, str]:
    """Only what keeps data safe, and no more of it than Berth needs."""
    configs = kafka_configs(topic, replicas)
    size = min(int(configs["max.message.bytes"]), ENOUGH_MESSAGE_BYTES)
    kept = {name: value for name, value in configs.items() if not name.startswith("segment.")}
    return kept | {"max.message.bytes": str(size)}


def fallbacks(name: str, value: str) -> list[str]:
    """The values to ask a cluster for, from the best. Past them, its default has to do."""
    sizes = (ENOUGH_MESSAGE_BYTES, 4 * MIB, 2 * MIB) if name == "max.message.bytes" else ()
    return [value, *(str(size) for size in sizes if size < int(value))]


_CONSEQUENCES = {
    "cleanup.policy": "records that Berth needs would be deleted, or old ones kept for ever",
    "retention.ms": "records would expire early",
    "retention.bytes": "records would expire early under load",
    "delete.retention.ms": "a slow reader would miss deletions",
    "min.compaction.lag.ms": "a reader could miss a key that changes while it reads",
    "max.message.bytes": "a large message would be refused",
    "segment.bytes": "a large message would be refused",
    "min.insync.replicas": "an acknowledged write could be lost with one broker",
    "message.timestamp.type": "a producer's wrong clock could expire records",
    "unclean.leader.election.enable": "a replica that is behind could replace committed records",
}


def risks(
    topic: str, partitions: int, replicas: int, brokers: int, configs: Mapping[str, str]
) -> Iterator[str]:
    """How an existing topic could lose data. Configs that are not given are taken to be right."""
    if partitions > 1 and settings_of(topic).ordered:
        yield f"has {partitions} partitions, so its order is lost. Create it again with one."
    if replicas < min(brokers, REPLICAS):
        yield (
            f"has a replication factor of {replicas}, so it could be lost with a broker. "
            f"Raise it to {min(brokers, REPLICAS)}."
        )
    needed = managed_configs(topic, replicas) | {"unclean.leader.election.enable": "false"}
    needed["segment.bytes"] = needed["max.message.bytes"]
    for name, consequence in _CONSEQUENCES.items():
        if name in needed and name in configs and not _suffices(configs[name], needed[name]):
            yield f"has {name}={configs[name]}, so {consequence}. Set it to {needed[name]}."


def _suffices(found: str, needed: str) -> bool:
    if found.isdigit() and needed.isdigit():
        return int(found) >= int(needed)
    return found in (needed, _NO_LIMIT)
