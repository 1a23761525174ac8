"""The cluster's nodes as static nodes of the pool, each with the room that is left for its Jobs."""

import asyncio
from collections import Counter, defaultdict
from functools import partial

from berth.client.outages import persist
from berth.executors.kubernetes.api import Api
from berth.executors.kubernetes.mirror import Entry, Mirror
from berth.executors.kubernetes.objects import LIVE_PODS, Node, Pod
from berth.executors.kubernetes.pool import Pool
from berth.executors.kubernetes.reading import InvalidJob, running_requests
from berth.executors.service import Term
from berth.executors.settings import EXECUTOR_LABEL, reserved_node
from berth.model.constraints import Taint
from berth.model.events import NodeRemoved, NodeStats
from berth.model.quantity import MILLI, Resources
from berth.model.topics import NODES
from berth.runtime.tasks import run_together
from berth.wire.codec import encode

# Pods come and go in bursts, and each change of a node costs the scheduler a round.
_PAUSE_SECONDS = 1.0
_CORDONED = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class Nodes:
    """`owner` is the value of the label and the taint that mark them as this executor's."""

    def __init__(self, api: Api, pool: Pool, term: Term, owner: str) -> None:
        self._pool, self._term, self._owner = pool, term, owner
        logger = term.context.logger
        self._nodes = Mirror(api, logger, "/api/v1/nodes", Node)
        bound = {"fieldSelector": f"spec.nodeName!=,{LIVE_PODS}"}
        self._pods = Mirror(api, logger, "/api/v1/pods", Pod, bound)
        self._nodes.on_change, self._pods.on_change = self._note_node, self._note_pod
        self._by_name: dict[str, Entry[Node]] = {}
        # By node, the pods that Berth did not place, by UID.
        self._others: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        # None for one that an earlier executor told of.
        self._told: dict[str, NodeStats | None] = {}
        self._stale: set[str] = set()

    async def run(self) -> None:
        await self._pods.load()
        await self._nodes.load()
        await run_together(self._pods.follow(), self._nodes.follow(), self._tell())

    def _note_node(self, entry: Entry[Node]) -> None:
        name = entry.latest.metadata.name
        if not entry.is_gone:
            self._by_name[name] = entry
        elif self._by_name.get(name) is entry:
            del self._by_name[name]
        self._stale.add(name)

    def _note_pod(self, entry: Entry[Pod]) -> None:
        pod, node = entry.latest, entry.latest.spec.node_name
        if entry.is_gone or pod.metadata.annotations.rank is not None:
            self._others[node].pop(pod.metadata.uid, None)
        else:
            self._others[node][pod.metadata.uid] = pod
        if not self._others[node]:
            del self._others[node]
        self._stale.add(node)

    async def _tell(self) -> None:
        # Some may have left the cluster while no executor ran.
        await self._pool.until_loaded()
        for node in self._pool.nodes():
            if node.labels.get(EXECUTOR_LABEL) == self._owner:
                self._told[node.node] = None
                self._stale.add(node.node)
        while True:
            stale, self._stale = self._stale, set()
            if events := [event for name in sorted(stale) if (event := self._change_of(name))]:
                await persist(partial(self._publish, events))
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _publish(self, events: list[NodeStats | NodeRemoved]) -> None:
        self._term.leadership.check()
        await self._term.log.publish({NODES: [(e.node.encode(), encode(e)) for e in events]})

    def _change_of(self, name: str) -> NodeStats | NodeRemoved | None:
        if name not in self._by_name:
            if name not in self._told:
                return None
            del self._told[name]
            return NodeRemoved(name)
        try:
            stats = self._stats(self._by_name[name].latest)
        except (ValueError, InvalidJob) as error:
            self._term.context.logger.warning("cannot mirror a node", node=name, cause=str(error))
            return None
        if self._told.get(name) == stats:
            return None
        self._told[name] = stats
        return stats

    def _stats(self, node: Node) -> NodeStats:
        name = node.metadata.name
        taken: Counter[str] = Counter()
        for pod in self._others.get(name, {}).values():
            taken.update({**running_requests(pod.spec), "pods": MILLI})
        whole = Resources.parse(node.status.allocatable)
        room = Resources({key: max(0, size - taken[key]) for key, size in whole.items()})
        taints = (*node.spec.taints, *[_CORDONED] * node.spec.unschedulable)
        stats = reserved_node(name, self._owner, room, node.metadata.labels, taints)
        if not any(
            (each.type, each.status) == ("Ready", "True") for each in node.status.conditions
        ):
            stats.fault = "Kubernetes says that it is not ready"
        return stats
