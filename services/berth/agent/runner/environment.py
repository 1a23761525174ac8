"""The environment that a pod gets."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from berth.agent.runner.order import Account
from berth.client.execution.program import admission_variables
from berth.client.values import Admission, Pod
from berth.runtime.address import LOOPBACK

# All else stays with the agent, since any other variable may be a credential.
_OF_THE_MACHINE = (
    "PATH", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_DEVICE_ORDER",
)  # fmt: skip
_OF_THE_USER = ("HOME", "USER", "LOGNAME", "SHELL", "TMPDIR")
# Above the well-known services, and below the ports that Linux hands out by itself.
_PORTS = range(20_000, 32_768)


def inherited(agent: Mapping[str, str], account: Account | None = None) -> dict[str, str]:
    names = _OF_THE_MACHINE if account else _OF_THE_MACHINE + _OF_THE_USER
    found = {name: agent[name] for name in names if name in agent}
    if account:
        found |= {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
        found["SHELL"] = account.shell or "/bin/sh"
    return found


class Environment:
    """Of the pods of one admission on `node`. `given` wins over the defaults, and only those."""

    def __init__(
        self,
        admission: Admission,
        pods: Sequence[Pod],
        node: str,
        work: Path,
        given: dict[str, str],
    ) -> None:
        self._given = given
        self._cpus = {group.name: group.requests.get("cpu") for group in admission.pod_sets}
        local = [pod.rank for pod in pods if pod.node == node]
        self._places = {rank: place for place, rank in enumerate(local)}
        nodes = list(dict.fromkeys(pod.node for pod in pods))
        master = LOOPBACK if len(nodes) == 1 else admission.master_address or str(nodes[0])
        # Every node works out the same port, and each attempt gets another.
        draw = zlib.crc32(f"{admission.id} {admission.seq} {admission.time}".encode())
        port = str(_PORTS[draw % len(_PORTS)])
        self._defaults = {
            # The agent numbers devices as the driver does, and CUDA's default order differs.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "PYTHONUNBUFFERED": "1",
            "MASTER_ADDR": master,
            "MASTER_PORT": port,
            # To torchrun, each pod is a node.
            "PET_NNODES": str(len(pods)),
            "PET_MASTER_ADDR": given.get("MASTER_ADDR", master),
            "PET_MASTER_PORT": given.get("MASTER_PORT", port),
        }
        self._facts = {
            "WORLD_SIZE": str(len(pods)),
            "LOCAL_WORLD_SIZE": str(len(local)),
            "NODE_RANK": str(nodes.index(node)),
            **admission_variables(admission),
            "BERTH_NODE_NAME": node,
            "BERTH_WORK_DIR": str(work),
        }

    def of(self, pod: Pod, gpus: Sequence[str]) -> dict[str, str]:
        defaults = self._defaults | {"PET_NODE_RANK": str(pod.rank)}
        if gpus:
            defaults["PET_NPROC_PER_NODE"] = str(len(gpus))
        if cpus := self._cpus[pod.pod_set]:
            defaults["OMP_NUM_THREADS"] = str(max(1, int(cpus)))
        place = str(self._places[pod.rank])
        return {
            **defaults,
            **self._given,
            **self._facts,
            "RANK": str(pod.rank),
            # Programs choose their GPU by it, and a pod sees only its own.
            "LOCAL_RANK": "0" if gpus else place,
            "BERTH_LOCAL_RANK": place,
            "BERTH_POD_SET": pod.pod_set,
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        }
