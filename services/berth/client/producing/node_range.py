"""A number of nodes, as `berth submit` and `sbatch` both take it."""

import re

_NODE_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)


def node_range(text: str) -> tuple[int, int]:
    """Read `4`, or `2-4` for the fewest and the most."""
    match = _NODE_RANGE.fullmatch(text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
        raise ValueError(f"{text[:40]!r} is not a number of nodes: write it like 4 or 2-4")
    return int(match[1]), int(match[2] or match[1])
