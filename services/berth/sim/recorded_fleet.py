"""Recorded heartbeats as a few events about static nodes, which no other timing can upset."""

from msgspec.structs import replace

from berth.model.config import Settings
from berth.model.events import NodeCordoned, NodeRemoved, NodeStats
from berth.model.limits import to_millis
from berth.sim.script import Cue


class RecordedFleet:
    """A node is there from its first heartbeat until it has been silent for the timeout."""

    def __init__(self) -> None:
        self.cues: list[Cue] = []
        self.timeout = to_millis(Settings().node_timeout_seconds)
        self._present: dict[str, NodeStats] = {}
        self._heard: dict[str, int] = {}
        self._cordons: dict[str, NodeCordoned] = {}

    def add(self, event: NodeStats | NodeCordoned | NodeRemoved, now: int) -> list[Cue]:
        """The cues for `now`. Those for nodes that were lost earlier gather in `cues`."""
        name = event.node
        if isinstance(event, NodeCordoned):
            self._cordons[name] = event
            return [Cue(now, event)]
        self._lose_if_silent(name, now)
        self._heard.pop(name, None)
        if isinstance(event, NodeRemoved):
            self._present.pop(name, None)
            self._cordons.pop(name, None)
            return [Cue(now, event)]
        if not event.static:
            self._heard[name] = now
        before = self._present.get(name)
        node = event.as_static()
        self._present[name] = node
        cues = [] if node == before else [Cue(now, replace(node))]
        if before is None and name in self._cordons:
            cues.append(Cue(now, replace(self._cordons[name])))
        return cues

    def listened_until(self, time: int, resumed: int) -> None:
        """The scheduler heard nothing from `time` to `resumed`, which counts against no node."""
        for name in list(self._heard):
            self._lose_if_silent(name, time)
        self._heard = dict.fromkeys(self._heard, resumed)

    def _lose_if_silent(self, name: str, now: int) -> None:
        if name in self._heard and (lost := self._heard[name] + self.timeout) < now:
            del self._heard[name], self._present[name]
            self.cues.append(Cue(lost, NodeRemoved(name)))
