"""Seeded damage to good input. BERTH_TEST_FUZZ=20 makes every fuzzing test run 20 times as long."""

import copy
import os
import random

ODD_VALUES = [
    None, True, False, 0, -1, 1, 0.5, 2**31, 2**63, 2**64, -(2**70), 1e308, 1e-320,
    "", " ", "None", "no", "010", "1e3", "1e999999", "-4", "4E", "16Gi", "NaN", "a/b", "x" * 254,
    "\x1b[31m", "a\nb", "\u202e", "\U0001f680", [], [[]], [None], ["a", "a"], [{}], {}, {"": 1},
    {"a": {"b": None}}, {"cpu": []},
]  # fmt: skip
ODD_BYTES = [
    b"{", b"}", b"[", b"]", b'"', b"'", b"\\", b",", b":", b": ", b"\n", b"\t", b"\r", b"\x00",
    b"\xff", b"\xef\xbb\xbf", b"\\ud800", b"1e999999", b"1e99999999999999999999", b"9" * 5000,
    b"&a ", b"*a", b"<<: ", b"!!binary ", b"? ", b"- ", b"\n---\n", b"|", b"%", b"#", b"[" * 200,
]  # fmt: skip


def trials(count):
    """A generator for each trial, whose seed is the trial's number."""
    return map(random.Random, range(count * int(os.environ.get("BERTH_TEST_FUZZ", 1))))


def damage_value(rng, document):
    """A copy with a few entries replaced, removed, renamed or moved."""
    document = copy.deepcopy(document)
    for _ in range(rng.randint(1, 3)):
        if not (slots := list(_slots(document))):
            break
        container, key = rng.choice(slots)
        chance = rng.random()
        if chance < 0.6:
            container[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        elif chance < 0.75:
            other, other_key = rng.choice(slots)
            container[key] = copy.deepcopy(other[other_key])
        elif chance < 0.9 or isinstance(container, list):
            del container[key]
        else:
            container[str(rng.choice([key[:-1], *ODD_VALUES]))] = container.pop(key)
    return document


def _slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def damage_bytes(rng, data):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.randbytes(1), rng.choice(ODD_BYTES), rng.choice(ODD_BYTES)])
        data = data[:start] + new + data[start + rng.choice([0, 0, 1, 8]) :]
    return data
