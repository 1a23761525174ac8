"""Sends each pod of a placed Job to the node of its rank.

A Job has one template for all its pods. So they are made with a scheduling gate, and the patch
that lifts a pod's gate also names its node.
"""

import asyncio
from collections.abc import Iterator, Sequence

from berth.backoff import Backoff
from berth.executors.kubernetes.api import Refused
from berth.executors.kubernetes.jobs import Jobs
from berth.executors.kubernetes.mirror import Entry
from berth.executors.kubernetes.notices import Notice
from berth.executors.kubernetes.objects import GATE, RANK, Document, Job, Pod

_BACKOFF = Backoff(0.25, 10.0)


class Pinner:
    """`nodes` has the node of each rank."""

    def __init__(
        self, jobs: Jobs, entry: Entry[Job], nodes: Sequence[str], patience: float
    ) -> None:
        self._jobs, self._entry = jobs, entry
        self._nodes = nodes
        self._patience = patience
        # By UID, since when a pod has been without a node.
        self._unbound: dict[str, float] = {}

    async def run(self) -> Notice:
        """Pins replacements too. It returns only to say why the attempt must be given back."""
        pauses = _BACKOFF.pauses()
        pause = next(pauses)
        while True:
            job = self._entry.latest
            may_wait = job.status.active > job.status.ready
            try:
                if may_wait and (stuck := await self._pin_gated(job)):
                    rank = stuck.metadata.annotations.rank or ""
                    where = f" on {self._nodes[int(rank)]}" if rank in self._ranks() else ""
                    problem = f"{stuck.metadata.name} got no room{where} in {self._patience:g} s"
                    return Notice("Unschedulable", f"{problem}, so the Job waits again.", True)
            except Refused as error:
                return Notice("CannotPin", f"Its pods cannot be sent to their nodes: {error}", True)
            await asyncio.sleep(_BACKOFF.first)
            if self._entry.latest is job and not await self._entry.change(
                pause if may_wait else None
            ):
                pause = next(pauses)

    def _ranks(self) -> dict[str, int]:
        return {str(rank): rank for rank in range(len(self._nodes))}

    async def _pin_gated(self, job: Job) -> Pod | None:
        """Returns a pod that kube-scheduler has not placed for too long."""
        now = asyncio.get_running_loop().time()
        unbound = await self._jobs.live_pods(job, unbound=True)
        free = [pod for pod in unbound if not pod.spec.scheduling_gates]
        self._unbound = {pod.metadata.uid: self._unbound.get(pod.metadata.uid, now) for pod in free}
        if any(GATE in pod.spec.scheduling_gates for pod in unbound):
            ranked = self._ranked(await self._jobs.live_pods(job))
            patches = [(pod, _pinned(pod, rank, self._nodes[rank])) for pod, rank in ranked]
            await self._jobs.edit_pods(patches)
        late = (pod for pod in free if now - self._unbound[pod.metadata.uid] >= self._patience)
        return next(late, None)

    def _ranked(self, pods: Sequence[Pod]) -> Iterator[tuple[Pod, int]]:
        """A gated pod's rank is its completion index if that is free, or else the lowest free."""
        free = self._ranks()
        gated = [pod for pod in pods if GATE in pod.spec.scheduling_gates]
        for pod in pods:
            if GATE not in pod.spec.scheduling_gates:
                free.pop(pod.metadata.annotations.rank or "", None)
        rest = []
        for pod in gated:
            if (index := pod.metadata.annotations.completion_index) in free:
                yield pod, free.pop(index)
            else:
                rest.append(pod)
        yield from zip(rest, free.values(), strict=False)


def _pinned(pod: Pod, rank: int, node: str) -> Document:
    """By the node's name, which its hostname label need not equal."""
    there = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = [
        {"matchExpressions": term.match_expressions, "matchFields": [*term.match_fields, there]}
        for term in pod.spec.affinity.node_affinity.required.node_selector_terms
    ]
    required = {"nodeSelectorTerms": terms or [{"matchFields": [there]}]}
    return {
        "metadata": {"annotations": {RANK: str(rank)}},
        "spec": {
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            },
            "schedulingGates": [gate for gate in pod.spec.scheduling_gates if gate != GATE] or None,
        },
    }
