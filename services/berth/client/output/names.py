"""The files that a job names for its output, with the patterns of Slurm's `sbatch`."""

from berth.client.execution.program import Program
from berth.client.values import Admission, Pod
from berth.model.file_patterns import fill_pattern
from berth.model.indexes import ARRAY_INDEX

# How far the time of such a file may be behind the clock, when another node wrote it.
SKEW_SECONDS = 2.0


def output_name(pattern: str, admission: Admission, program: Program, pod: Pod) -> str:
    # Berth 0.1 submitted each task by itself, with its index in the payload.
    index = program.env.get(ARRAY_INDEX) if admission.index is None else str(admission.index)
    nodes = list(dict.fromkeys(node for group in admission.pod_sets for node in group.nodes))
    values = {
        "j": admission.id,
        "J": admission.id,
        "A": admission.array or (admission.id.removesuffix(f"-{index}") if index else admission.id),
        "x": admission.name,
        "u": admission.user or "unknown",
        "N": str(pod.node).partition(".")[0],
        "n": str(nodes.index(pod.node) if pod.node else 0),
        "t": str(pod.rank),
        "s": "batch",
    }
    return fill_pattern(pattern, values, index or None)
