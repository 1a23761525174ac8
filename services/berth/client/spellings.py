"""A time limit and a number of nodes, as `berth submit` and `sbatch` both take them."""

import re

_NODE_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)
_SLURM_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", re.ASCII)


def slurm_seconds(text: str) -> int | None:
    """From M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. None for anything else."""
    if not (match := _SLURM_TIME.fullmatch(text)):
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86_400 + sum(map(int.__mul__, parts, units))


def node_range(text: str) -> tuple[int, int]:
    """Read `4`, or `2-4` for the fewest and the most."""
    match = _NODE_RANGE.fullmatch(text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
        raise ValueError(f"{text[:40]!r} is not a number of nodes: write it like 4 or 2-4")
    return int(match[1]), int(match[2] or match[1])
