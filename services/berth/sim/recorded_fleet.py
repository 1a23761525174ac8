"""Recorded heartbeats as a few events about static nodes, which no other timing can upset."""

from copy import copy

from msgspec.structs import replace

from berth.model.config import Settings
from berth.model.events import NodeCordoned, NodeRemoved, NodeStats
from berth.model.limits import to_millis
from berth.model.status import NodeStatus
from berth.sim.script import Arrival


class RecordedFleet:
    """A node is there from its first heartbeat until it has been silent for the timeout."""

    def __init__(self) -> None:
        self.arrivals: list[Arrival] = []
        self.timeout = to_millis(Settings().node_timeout_seconds)
        self._present: dict[str, NodeStats] = {}
        self._heard: dict[str, int] = {}
        # By node, then by whether it has times: a node may have one of each. To be lost is to be
        # removed here, which forgets them, so they are given again when the node is back.
        self._cordons: dict[str, dict[bool, NodeCordoned]] = {}

    def inherit(self, node: NodeStatus, now: int) -> list[Arrival]:
        """Know of a node from before the record begins."""
        name, arrivals = node.node, []
        if node.state != "lost":
            stats = NodeStats(name, node.capacity, node.labels, node.taints, static=node.static)
            arrivals = self.add(stats, now)
        if node.start_time is not None:
            self.add(NodeCordoned(name, start_time=node.start_time, end_time=node.end_time), now)
        if node.state == "cordoned" and (node.start_time is None or node.start_time > now):
            self.add(NodeCordoned(name), now)
        return arrivals

    def add(self, event: NodeStats | NodeCordoned | NodeRemoved, now: int) -> list[Arrival]:
        """The arrivals for `now`. Those for nodes that were lost earlier gather in `arrivals`."""
        name = event.node
        if isinstance(event, NodeCordoned):
            if not event.cordoned:
                self._cordons.pop(name, None)
            elif event.end_time is None or event.end_time > now:
                is_planned = event.start_time is not None or event.end_time is not None
                self._cordons.setdefault(name, {})[is_planned] = event
            return [Arrival(now, event)]
        self._lose_if_silent(name, now)
        self._heard.pop(name, None)
        if isinstance(event, NodeRemoved):
            self._present.pop(name, None)
            self._cordons.pop(name, None)
            return [Arrival(now, event)]
        if not event.static:
            self._heard[name] = now
        before = self._present.get(name)
        node = event.as_static()
        self._present[name] = node
        arrivals = [] if node == before else [Arrival(now, replace(node))]
        if before is None:
            arrivals += [
                Arrival(now, copy(cordon)) for cordon in self._cordons.get(name, {}).values()
            ]
        return arrivals

    def listened_until(self, time: int, resumed: int) -> None:
        """The scheduler heard nothing from `time` to `resumed`, which counts against no node."""
        for name in list(self._heard):
            self._lose_if_silent(name, time)
        self._heard = dict.fromkeys(self._heard, resumed)

    def _lose_if_silent(self, name: str, now: int) -> None:
        if name in self._heard and (lost := self._heard[name] + self.timeout) < now:
            del self._heard[name], self._present[name]
            self.arrivals.append(Arrival(lost, NodeRemoved(name)))
