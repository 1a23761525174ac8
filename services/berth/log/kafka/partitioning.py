"""Which partition a message goes to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from struct import unpack_from

from berth.log.base import Headed

Share = Iterable[Headed]

_SEED, _MIX, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


# A key is mostly written again soon: an entry's end follows its admission.
@lru_cache(maxsize=1 << 14)
def partition_of(key: bytes, partitions: int) -> int:
    """As Java's clients choose it, by MurmurHash2. aiokafka's own takes twice as long."""
    size = len(key)
    total = _SEED ^ size
    for word in unpack_from(f"<{size >> 2}I", key):
        word = word * _MIX & _WORD
        total = (total * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
    if size & 3:
        total = (total ^ int.from_bytes(key[size & ~3 :], "little")) * _MIX & _WORD
    total = (total ^ total >> 13) * _MIX & _WORD
    return ((total ^ total >> 15) & 0x7FFFFFFF) % partitions


def spread(messages: Share, partitions: int, for_empty_key: int = 0) -> Mapping[int, Share]:
    """By key. Messages without one stay together, and so in order.

    One whose key is empty is copied to the first `for_empty_key` partitions, if that is given.
    """
    if partitions == 1 and for_empty_key <= 1:
        return {0: messages}
    shares: dict[int, list[Headed]] = defaultdict(list)
    for message in messages:
        key = message[0][0]
        if key == b"" and for_empty_key:
            for number in range(for_empty_key):
                shares[number].append(message)
        else:
            shares[0 if key is None else partition_of(key, partitions)].append(message)
    return shares
