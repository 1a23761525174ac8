"""The resources that Berth knows by name."""

import re

NVIDIA_GPU = "nvidia.com/gpu"
AMD_GPU = "amd.com/gpu"
# With a profile after it, as Kubernetes has it: nvidia.com/mig-1g.5gb.
MIG_PREFIX = "nvidia.com/mig-"
# Producers choose their resources, so figures are kept for only so many. These always count.
USUAL_RESOURCES = frozenset(("cpu", "memory", "pods", NVIDIA_GPU, AMD_GPU))


def counts_bytes(resource: str) -> bool:
    """Its hours and its price are then for one GiB."""
    return re.search("memory|storage|hugepages|disk", resource) is not None
