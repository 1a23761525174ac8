"""From an admission to an order for each of its pods on this node."""

import math
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec import Raw, json
from msgspec.structs import replace

from berth.agent.host.gpus import Gpus, visible_gpus
from berth.agent.runner.accounts import NOBODY
from berth.agent.runner.cgroups import claim_parents
from berth.agent.runner.devices import denied_minors, devices_of
from berth.agent.runner.environment import Environment, inherited
from berth.agent.runner.order import Account, Limits, Order, OutputFile
from berth.agent.runner.orphans import MARK
from berth.agent.settings import RunnerSettings
from berth.client.execution.attempt import WorkFailed
from berth.client.execution.executor import SHUTDOWN_GRACE_SECONDS
from berth.client.execution.program import Program, program_of
from berth.client.file_names import file_name
from berth.client.output.job_files import JobDirectory
from berth.client.output.names import SKEW_SECONDS, output_name
from berth.client.values import Admission, Pod
from berth.model.channel import PYTHON, Start
from berth.model.resources import MIG_PREFIX

# A number that no card has.
_TRIAL_MINOR = 253
# How far a file's time may be behind the clock of the node that wrote it.
_TICK_SECONDS = 0.02


class Planner:
    def __init__(self, node: str, root: Path, settings: RunnerSettings) -> None:
        self._node = node
        self._root = root
        self._settings = settings
        self._parents = claim_parents(settings.cgroup) if settings.enforce else {}
        self.denies_gpus = settings.enforce
        # What the marks of all this directory's pods start with.
        self.mark = f"{file_name(str(root))}/"

    def mark_of(self, seq: int, rank: int) -> str:
        return f"{self.mark}{seq}/{rank}/"

    def orders(self, admission: Admission, account: Account | None, gpus: Gpus) -> list[Order]:
        """Raises `WorkFailed` for what cannot be run."""
        program, pods = program_of(admission.payload), admission.pods()
        job = JobDirectory.of(self._root, admission.id)
        given = inherited(os.environ, account) | program.env
        described = Raw(json.encode(admission)) if program.runner_channel else None
        if described:
            given[PYTHON] = sys.executable
        environment = Environment(admission, pods, self._node, job.work, given)
        requests = {group.name: group.requests for group in admission.pod_sets}
        orders = []
        for pod in (pod for pod in pods if pod.node == self._node):
            names, denied = self._gpus_of(pod, requests[pod.pod_set], gpus)
            env = environment.of(pod, names) | {MARK: self.mark_of(admission.seq, pod.rank)}
            stdout = _output_file(program.output, admission, program, pod)
            orders.append(
                Order(
                    job.pod(admission.attempt, pod.rank),
                    admission.seq,
                    program.command,
                    env,
                    str(job.work),
                    self._settings.max_output_bytes,
                    SHUTDOWN_GRACE_SECONDS,
                    program.chdir,
                    stdout,
                    _output_file(program.error, admission, program, pod) or stdout,
                    account,
                    self._limits(f"{admission.seq}-{pod.rank}", requests[pod.pod_set], denied),
                    json.encode(Start(described, pod.rank)) if described else None,
                )
            )
        return orders

    def trial(self, job: JobDirectory) -> Order:
        """A pod that does nothing, but needs of the node all that any other would."""
        requests = {"cpu": 1, "memory": 1 << 30}
        return Order(
            job.pod(1, 0),
            0,
            ["/bin/sh", "-c", ""],
            {MARK: f"{self.mark}trial/"},
            str(job.work),
            self._settings.max_output_bytes,
            grace=0,
            account=NOBODY if self._settings.as_submitter else None,
            limits=self._limits("trial", requests, [_TRIAL_MINOR] if self.denies_gpus else []),
        )

    def _gpus_of(
        self, pod: Pod, requests: Mapping[str, float], gpus: Gpus
    ) -> tuple[list[str], list[int]]:
        """Their names for CUDA, and the cards that the pod is denied."""
        for name, amount in requests.items():
            if amount and name.startswith(MIG_PREFIX) and name not in pod.devices:
                raise WorkFailed(f"no {name} was assigned: add it to `settings.deviceResources`")
        devices = devices_of(pod, gpus, visible_gpus(os.environ) or [])
        denied = denied_minors(devices, gpus) if self.denies_gpus else []
        # CUDA numbers only the cards that it can open, so with some denied a number would mislead.
        return [(denied and each.gpu and each.gpu.uuid) or each.name for each in devices], denied

    def _limits(self, name: str, requests: Mapping[str, float], denied: list[int]) -> Limits | None:
        if not self._parents:
            return None
        name = f"berth-{self.mark[-13:-1]}-{name}"
        return Limits(
            {controller: str(parent / name) for controller, parent in self._parents.items()},
            math.ceil(requests.get("memory", 0)) or None,
            round(requests.get("cpu", 0) * 1000) or None,
            self._settings.max_pids,
            denied,
        )


def _output_file(
    pattern: str | None, admission: Admission, program: Program, pod: Pod
) -> OutputFile | None:
    """The first attempt empties it, but for what another pod of the gang has just written."""
    if pattern is None:
        return None
    path = output_name(pattern, admission, program, pod)
    if admission.attempt > 1:
        return OutputFile(path, -math.inf)
    other = output_name(pattern, admission, program, replace(pod, rank=pod.rank + 1))
    if path != other or admission.pod_count == 1:
        return OutputFile(path, math.inf)
    if all(group.nodes.keys() <= {pod.node} for group in admission.pod_sets):
        return OutputFile(path, time.time() - _TICK_SECONDS)
    return OutputFile(path, min(time.time(), admission.time / 1000) - SKEW_SECONDS)
