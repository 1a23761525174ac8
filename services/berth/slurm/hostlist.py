"""Lists of nodes in Slurm's short form, such as `gpu[01-04,07],login`."""

import re
from collections.abc import Iterable
from itertools import groupby

from berth.model.limits import MAX_PODS
from berth.slurm.terminal import SlurmError

_ENTRY = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})", re.DOTALL)


def expand(text: str) -> list[str]:
    names: list[str] = []
    for entry in _ENTRY.findall(text):
        found = [""]
        for place, part in enumerate(re.split(r"\[([^\]]*)\]", entry)):
            if "[" in part or "]" in part:
                raise _invalid(text, "a bracket is not closed")
            endings = _numbers(part, text) if place % 2 else [part]
            if len(names) + len(found) * len(endings) > MAX_PODS:
                raise _invalid(text, f"it has over {MAX_PODS:,} names")
            found = [start + ending for start in found for ending in endings]
        names += found
    return names


def compress(names: Iterable[str]) -> str:
    """It keeps their order, so that the first is still the node that runs the script."""
    entries = []
    parts = [(m[1], m[2]) if (m := _NUMBERED.fullmatch(name)) else (name, "") for name in names]
    for (prefix, has_number), alike in groupby(parts, lambda part: (part[0], bool(part[1]))):
        numbers = [number for _, number in alike]
        if has_number and len(numbers) > 1:
            entries.append(f"{prefix}[{_ranges(numbers)}]")
        else:
            entries += [prefix + number for number in numbers]
    return ",".join(entries)


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(run) for run in runs)


def _numbers(ranges: str, text: str) -> list[str]:
    found: list[str] = []
    for part in ranges.split(","):
        if not (match := _RANGE.fullmatch(part)):
            raise _invalid(text, f"{part[:20]!r} is not a range such as 01-04")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 0 <= last - first < MAX_PODS - len(found):
            raise _invalid(text, f"a range goes up, to at most {MAX_PODS:,} names")
        found += [str(number).zfill(len(match[1])) for number in range(first, last + 1)]
    return found


def _invalid(text: str, why: str) -> SlurmError:
    return SlurmError(f"Invalid hostlist {text[:60]!r}: {why}")
