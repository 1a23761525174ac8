"""Memory and GPUs in Slurm's spellings."""

import math
import re
from collections.abc import Mapping

from berth.model.quantity import MILLI

MIB = 1 << 20

_MEMORY = re.compile(r"([0-9]{1,12})(?:([KMGT])I?B?)?", re.IGNORECASE)
_PREFIXES = "KMGTP"


def parse_memory(text: str) -> int:
    """In MiB, which a bare number counts."""
    if not (match := _MEMORY.fullmatch(text.strip())):
        raise ValueError("write a whole number with K, M, G or T, such as 1500M")
    power = _PREFIXES.index((match[2] or "M").upper()) - 1
    return math.ceil(int(match[1]) * 1024.0**power)


def memory_text(mebibytes: float, unit: str | None = None) -> str:
    """In `unit`, or else in the largest that loses nothing but a half."""
    amount, place = mebibytes, 1
    if unit:
        amount /= 1024.0 ** ((place := _PREFIXES.index(unit)) - 1)
    while not unit and amount >= 1024 and not amount % 512 and place < len(_PREFIXES) - 1:
        amount, place = amount / 1024, place + 1
    if not amount:
        return "0"
    return f"{amount:.{0 if amount == int(amount) else 2}f}{_PREFIXES[place]}"


def whole(amounts: Mapping[str, int], resource: str) -> int:
    """Slurm has no fractions, so a part counts as one."""
    return -(-amounts.get(resource, 0) // MILLI)


def mebibytes(amounts: Mapping[str, int]) -> int:
    return amounts.get("memory", 0) // MILLI // MIB


def gpus(amounts: Mapping[str, int]) -> int:
    return sum(whole(amounts, name) for name in amounts if name.endswith("/gpu") or "/mig-" in name)


def tres(amounts: Mapping[str, int], nodes: int | None, unit: str | None = None) -> dict[str, str]:
    """Slurm's trackable resources, in the order of `scontrol`."""
    memory, cpus = mebibytes(amounts), whole(amounts, "cpu")
    found = {"cpu": cpus, "mem": memory and memory_text(memory, unit), "node": nodes}
    found |= {"billing": cpus, "gres/gpu": gpus(amounts)}
    return {name: str(value) for name, value in found.items() if value}


def tres_text(found: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in found.items())
