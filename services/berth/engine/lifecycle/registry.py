"""The workloads that the pool knows: live, lately finished, or cancelled before they came."""

from collections import OrderedDict

from berth.engine.workloads.workload import Workload
from berth.model.events import Event
from berth.model.limits import MAX_REMEMBERED_IDS
from berth.model.state import Ending, Phase

# (tenant, id)
CancelKey = tuple[str | None, str]


class Unsaved:
    """What has changed since the state was last handed out for storing."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.config = False
        self.before_config: list[Event] = []
        self.submitted: list[Workload] = []
        self.workloads: dict[Workload, None] = {}
        self.endings: list[Ending] = []
        self.nodes: dict[str, None] = {}
        self.buckets: dict[str, None] = {}
        self.early_cancels: list[tuple[str | None, str, int | None]] = []


class Registry:
    def __init__(self) -> None:
        self.live: dict[str, Workload] = {}
        self.stored_bytes = 0
        # Both oldest first.
        self.endings: OrderedDict[str, Ending] = OrderedDict()
        self.early_cancels: OrderedDict[CancelKey, int] = OrderedDict()

    def add(self, workload: Workload) -> None:
        self.live[workload.id] = workload
        self.stored_bytes += workload.size

    def remove(self, workload: Workload) -> None:
        del self.live[workload.id]
        self.stored_bytes -= workload.size

    def remember(self, ending: Ending) -> None:
        self.endings.pop(ending.id, None)
        self.endings[ending.id] = ending
        if len(self.endings) > MAX_REMEMBERED_IDS:
            self.endings.popitem(last=False)

    def expire(self, cutoff: int, unsaved: Unsaved) -> None:
        endings, cancels = self.endings, self.early_cancels
        while endings and next(iter(endings.values())).time <= cutoff:
            endings.popitem(last=False)
        while cancels and next(iter(cancels.values())) < cutoff:
            unsaved.early_cancels.append((*cancels.popitem(last=False)[0], None))

    def check(self) -> None:
        assert self.stored_bytes == sum(workload.size for workload in self.live.values())
        for name, workload in self.live.items():
            assert name == workload.id, f"{workload} is filed as {name}"
            assert name not in self.endings, f"{workload} is remembered as finished"
            assert workload.phase not in (Phase.NEW, Phase.FINISHED), f"{workload} is not live"
            has_run = workload.phase.holds_resources or workload.phase is Phase.CLAIMING
            assert has_run == (workload.run is not None), f"{workload} and its run disagree"
