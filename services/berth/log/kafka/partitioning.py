"""Which partition a message goes to."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence

from berth.log.base import WithHeaders

_SEED, _MIX = 0x9747B28C, 0x5BD1E995


def murmur2(keys: Sequence[bytes]) -> Sequence[int]:
    """The hashes by which Java's clients choose a partition, of keys that are all as long.

    Each key has 64 bits of one long integer, so that every operation serves all of them at once.
    """
    size, lanes = len(keys[0]), struct.Struct(f"<{len(keys)}Q")
    joined, ones = b"".join(keys), int.from_bytes(lanes.pack(*[1] * len(keys)), "little")
    low = 0xFFFFFFFF * ones

    def words_at(start: int) -> int:
        words = bytearray(lanes.size)
        for byte in range(min(4, size - start)):
            words[byte::8] = joined[start + byte :: size]
        return int.from_bytes(words, "little")

    total = (_SEED ^ size) * ones
    for start in range(0, size & ~3, 4):
        word = words_at(start) * _MIX & low
        total = (total * _MIX ^ ((word ^ word >> 24) & low) * _MIX) & low
    if size & 3:
        total = (total ^ words_at(size & ~3)) * _MIX & low
    total = ((total ^ total >> 13) & low) * _MIX & low
    total = (total ^ total >> 15) & 0x7FFFFFFF * ones
    return lanes.unpack(total.to_bytes(lanes.size, "little"))


def spread(
    messages: WithHeaders, partitions: int, for_empty_key: int = 0
) -> Mapping[int, WithHeaders]:
    """By key. Messages without one stay together, and so in order.

    One whose key is empty is copied to the first `for_empty_key` partitions, if that is given.
    """
    if partitions == 1 and for_empty_key <= 1:
        return {0: messages}
    by_size: dict[int | None, list[int]] = defaultdict(list)
    for place, key in enumerate(messages.keys):
        by_size[None if key is None else len(key)].append(place)
    shares: dict[int, list[int]] = defaultdict(list)
    for size, places in by_size.items():
        if size is None or (size == 0 and for_empty_key):
            for number in range(1 if size is None else for_empty_key):
                shares[number] += places
            continue
        keys = [messages.keys[place] or b"" for place in places]
        for place, hashed in zip(places, murmur2(keys), strict=True):
            shares[hashed % partitions].append(place)
    return {number: messages.at(sorted(places)) for number, places in shares.items()}
