"""The files that a job names for its output, with the patterns of Slurm's `sbatch`."""

import re

from berth.client.program import ARRAY_INDEX, Program
from berth.client.values import Admission, Pod

_PATTERN = re.compile(r"%(\d{0,4})(.)", re.ASCII)
_WIDEST = 10
# What Slurm writes for %a outside an array.
_NO_INDEX = "4294967294"


def output_name(pattern: str, admission: Admission, program: Program, pod: Pod) -> str:
    """A value never adds a level to the path, whatever an id or a name has in it."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    # Berth 0.1 submitted each task by itself, with its index in the payload.
    index = program.env.get(ARRAY_INDEX) if admission.index is None else str(admission.index)
    nodes = list(dict.fromkeys(node for group in admission.pod_sets for node in group.nodes))
    values = {
        "j": admission.id,
        "J": admission.id,
        "A": admission.array or (admission.id.removesuffix(f"-{index}") if index else admission.id),
        "a": index or _NO_INDEX,
        "b": (index or _NO_INDEX)[-1],
        "x": admission.name,
        "u": admission.user or "unknown",
        "N": str(pod.node).partition(".")[0],
        "n": str(nodes.index(pod.node) if pod.node else 0),
        "t": str(pod.rank),
        "s": "batch",
    }

    def replace(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        if (value := values.get(match[2])) is None:
            return match[0]
        if value.isdecimal():
            return value.zfill(min(int(match[1] or 0), _WIDEST))
        return re.sub(r"[/\x00]|^\.\.?\Z", "_", value)

    return _PATTERN.sub(replace, pattern)
