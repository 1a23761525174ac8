"""What a pod is to run, and the environment that it gets."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from berth.agent.host.gpus import visible_gpus
from berth.client.attempt import WorkFailed
from berth.client.values import Admission, Pod

# All else stays with the agent, since any other variable may be a credential.
_INHERITED = (
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE",
    "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_DEVICE_ORDER",
)  # fmt: skip
# AMD's runtime reads CUDA_VISIBLE_DEVICES too.
_GPUS = ("nvidia.com/gpu", "amd.com/gpu")
# Above the well-known services, and below the ports that Linux hands out by itself.
_PORTS = range(20_000, 32_768)

_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*\Z")]
_VariableName = Annotated[str, msgspec.Meta(pattern=r"^[^=\x00]+\Z")]


class Program(msgspec.Struct):
    """The part of a payload that the runner reads."""

    command: Annotated[list[_Text], msgspec.Meta(min_length=1)]
    env: dict[_VariableName, _Text] = {}
    chdir: _Text | None = None


def program_of(payload: object) -> Program:
    if not isinstance(payload, dict) or "command" not in payload:
        raise WorkFailed("there is nothing to run: the workload has no `payload.command`")
    try:
        return msgspec.convert(payload, Program)
    except msgspec.ValidationError as error:
        where = str(error).partition(" - at ")[2].rpartition("`$")[2].rstrip("`")
        raise WorkFailed(
            f"`payload{where}` is not valid: `command` is a list of strings, such as "
            '["python", "train.py"], `env` maps names to strings, and `chdir` is a path'
        ) from None


def inherited(agent: Mapping[str, str]) -> dict[str, str]:
    return {name: agent[name] for name in _INHERITED if name in agent}


def pod_environments(
    admission: Admission, program: Program, node: str, work: Path, agent: Mapping[str, str]
) -> dict[int, dict[str, str]]:
    """The environment of each pod on `node`, by rank."""
    pods = admission.pods()
    local = [pod for pod in pods if pod.node == node]
    nodes = list(dict.fromkeys(pod.node for pod in pods))
    master = "127.0.0.1" if len(nodes) == 1 else admission.master_address or str(nodes[0])
    # Every node works out the same port, and each attempt gets another.
    draw = zlib.crc32(f"{admission.id} {admission.seq} {admission.time}".encode())
    shared = {
        # The agent numbers devices as the driver does, and CUDA's default order differs.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PYTHONUNBUFFERED": "1",
        "MASTER_ADDR": master,
        "MASTER_PORT": str(_PORTS[draw % len(_PORTS)]),
        **inherited(agent),
        **program.env,
        "WORLD_SIZE": str(len(pods)),
        "LOCAL_WORLD_SIZE": str(len(local)),
        "NODE_RANK": str(nodes.index(node)),
        "BERTH_ID": admission.id,
        "BERTH_ATTEMPT": str(admission.attempt),
        "BERTH_NODE_NAME": node,
        "BERTH_WORK_DIR": str(work),
    }
    visible = visible_gpus(agent) or []
    return {
        pod.rank: {
            **shared,
            "RANK": str(pod.rank),
            "LOCAL_RANK": str(local_rank),
            "BERTH_POD_SET": pod.pod_set,
            "CUDA_VISIBLE_DEVICES": _devices(pod, visible),
        }
        for local_rank, pod in enumerate(local)
    }


def _devices(pod: Pod, visible: Sequence[str]) -> str:
    """The pod's GPUs. Its indexes count only the devices that the agent itself may see."""
    indexes = [index for resource in _GPUS for index in pod.devices.get(resource, ())]
    if visible and any(index >= len(visible) for index in indexes):
        raise WorkFailed(
            f"GPU {max(indexes)} was assigned, but the agent's CUDA_VISIBLE_DEVICES names only "
            f"{len(visible)}: lower the node's capacity"
        )
    return ",".join(visible[index] if visible else str(index) for index in indexes)
