"""Which GPUs of a machine are close to each other."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

# Closer than any of NVML's levels of PCIe.
_NVLINK = -1
# NVSwitch links come up only once the fabric manager runs, which may start after the agent.
_FRESH_MILLIS = 300_000


class GpuLinks:
    """GPUs are named by UUID. One that stops answering keeps its last known links."""

    def __init__(self) -> None:
        self._distances: dict[frozenset[str], int] = {}
        self._asked: set[str] = set()
        self._asked_at = 0

    def refresh(self, nvml: Any, handles: Mapping[str, object], now: int) -> None:
        if handles.keys() <= self._asked and 0 <= now - self._asked_at < _FRESH_MILLIS:
            return
        for one, other in combinations(handles, 2):
            with suppress(nvml.NVMLError):
                distance = _distance(nvml, handles[one], handles[other])
                self._distances[frozenset((one, other))] = distance
        self._asked, self._asked_at = set(handles), now

    def groups(self, uuids: Sequence[str | None]) -> list[list[int]]:
        """Positions in `uuids`: those joined by NVLink, and the rest split where PCIe is worst."""
        known = [place for place, uuid in enumerate(uuids) if uuid]
        distances = {
            (one, other): distance
            for one, other in combinations(known, 2)
            if (distance := self._distances.get(frozenset(map(str, (uuids[one], uuids[other])))))
            is not None
        }
        bridged = _cliques(known, lambda pair: distances.get(pair) == _NVLINK)
        rest = [group[0] for group in bridged if len(group) == 1]
        worst = max((distances.get(pair, _NVLINK) for pair in combinations(rest, 2)), default=0)
        near = _cliques(rest, lambda pair: distances.get(pair, worst) < worst)
        return sorted(group for group in bridged + near if len(group) > 1)


def _distance(nvml: Any, one: object, other: object) -> int:
    with suppress(nvml.NVMLError):
        # This holds for peers through an NVSwitch too.
        status = nvml.nvmlDeviceGetP2PStatus(one, other, nvml.NVML_P2P_CAPS_INDEX_NVLINK)
        if status == nvml.NVML_P2P_STATUS_OK:
            return _NVLINK
    return int(nvml.nvmlDeviceGetTopologyCommonAncestor(one, other))


def _cliques(places: list[int], linked: Callable[[tuple[int, int]], bool]) -> list[list[int]]:
    """Each is linked to all of its group. A chain would join the two halves of a cube mesh."""
    groups: list[list[int]] = []
    for place in places:
        for group in groups:
            if all(linked((member, place)) for member in group):
                group.append(place)
                break
        else:
            groups.append([place])
    return groups
