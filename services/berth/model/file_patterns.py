"""The patterns of Slurm's `sbatch` in the name of a file, such as `%j` and `%3a`."""

import re
from collections.abc import Mapping

_PATTERN = re.compile(r"%(\d{0,4})(.)", re.ASCII)
_WIDEST = 10
# What Slurm writes for %a outside an array.
_NO_INDEX = "4294967294"


def fill_pattern(pattern: str, values: Mapping[str, str], index: int | str | None) -> str:
    """A value never adds a level to the path, whatever an id or a name has in it."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    task = _NO_INDEX if index is None else str(index)
    known = {"a": task, "b": task[-1], **values}

    def replace(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        if (value := known.get(match[2])) is None:
            return match[0]
        if value.isdecimal():
            return value.zfill(min(int(match[1] or 0), _WIDEST))
        return re.sub(r"[/\x00]|^\.\.?\Z", "_", value)

    return _PATTERN.sub(replace, pattern)
