"""Shares a job's CPUs and GPUs among its steps, on its first node."""

import asyncio
from itertools import count, islice
from typing import NamedTuple

from berth.slurm.job.allocation import Allocation
from berth.slurm.job.frames import Address, Busy, Grant, Share, StepRequest, Task, Verdict
from berth.slurm.job.link import Link
from berth.slurm.job.spec import deal

_TOO_MANY_CPUS = "More processors requested than permitted"


class _Free(NamedTuple):
    cpus: list[int]
    gpus: list[list[int]]


class _Demand(NamedTuple):
    """A request, with the job's own numbers where it gave none."""

    places: list[int]
    least_nodes: int
    most_nodes: int
    tasks: int
    tasks_per_node: int
    cpus_per_task: int
    gpus_per_task: int
    # None leaves the node's GPUs open to all its tasks.
    gpus_per_node: int | None


class _NoRoom(Exception):
    pass


class StepScheduler:
    def __init__(self, allocation: Allocation, gpus: int, variables: dict[str, str]) -> None:
        self.addresses: dict[int, Address] = {}
        self._allocation, self._gpus, self._variables = allocation, gpus, variables
        self._free = self._all()
        self._numbers = count()
        self._live = 0
        self._changed = asyncio.Event()

    @property
    def has_any(self) -> bool:
        return self._live > 0

    async def until_none(self) -> None:
        while self._live:
            await self._changed.wait()

    async def serve(self, request: StepRequest, link: Link) -> None:
        """Grant a step once there is room for it, and take that back when its `srun` has gone."""
        try:
            demand = self._fitting_demand(request)
        except _NoRoom as problem:
            link.post(Verdict(str(problem)))
            return
        gone = asyncio.create_task(link.receive())
        gone.add_done_callback(lambda _: self._note_change())
        free, has_waited = self._all() if request.overlaps else self._free, False
        while not (counts := _place(demand, free)):
            if not has_waited:
                link.post(Busy())
            has_waited = True
            await self._changed.wait()
            if gone.done():
                return
        gpus = {place: free.gpus[place][: _gpus_for(demand, n)] for place, n in counts.items()}
        for place, tasks in counts.items():
            free.cpus[place] -= tasks * demand.cpus_per_task
            del free.gpus[place][: len(gpus[place])]
        self._live += 1
        shares = self._shares(request, demand, counts, gpus)
        link.post(Grant(next(self._numbers), shares, self._variables))
        await gone
        for place, tasks in counts.items():
            free.cpus[place] += tasks * demand.cpus_per_task
            free.gpus[place] = sorted(free.gpus[place] + gpus[place])
        self._live -= 1
        self._note_change()

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _all(self) -> _Free:
        nodes, cpus = self._allocation.nodes, self._allocation.spec.cpus_per_node
        return _Free([cpus] * len(nodes), [list(range(self._gpus)) for _ in nodes])

    def _fitting_demand(self, request: StepRequest) -> _Demand:
        """What a step has only inherited gives way, if it would never fit."""
        demand = self._demand(request)
        if not (_place(demand, self._all()) or request.shape.cpus_per_task):
            demand = demand._replace(cpus_per_task=min(1, demand.cpus_per_task))
        if not (_place(demand, self._all()) or request.shape.gpus_per_task):
            demand = demand._replace(gpus_per_task=0)
        if _place(demand, self._all()):
            return demand
        if _place(demand._replace(gpus_per_task=0, gpus_per_node=None), self._all()):
            raise _NoRoom("Invalid generic resource (gres) specification: the job has too few GPUs")
        raise _NoRoom(_TOO_MANY_CPUS)

    def _demand(self, request: StepRequest) -> _Demand:
        job, shape, names = self._allocation, request.shape, self._allocation.nodes
        own = job.spec.shape
        if strange := set(request.required).difference(names):
            raise _NoRoom(f"Requested node configuration is not available: {min(strange)}")
        required, excluded = set(request.required), set(request.excluded)
        allowed = islice(enumerate(names), request.first_node, None)
        places = [place for place, name in allowed if name not in excluded]
        least, most = request.nodes or (max(1, len(required)), len(places))
        if least > len(places):
            raise _NoRoom(f"Only allocated {len(places)} nodes asked for {least}")
        tasks = None if request.inherits_tasks and shape.tasks_per_node else shape.tasks
        most = min(most, len(places), tasks or most)
        places.sort(key=lambda place: names[place] not in required)
        places = places[: max(most, len(required))] if required else places
        if (
            request.inherits_tasks
            and tasks
            and most < len(names)
            and tasks > most * job.spec.cpus_per_node
        ):
            tasks = min(tasks, sum(job.tasks_per_node[place] for place in places[:most]))
        tasks = tasks or most * (shape.tasks_per_node or 1)
        per_node = request.gpus_per_node if request.gpus is None else -(-request.gpus // most)
        inherited_gpus = own.gpus_per_task if per_node is None else None
        return _Demand(
            places,
            min(least, most),
            most,
            tasks,
            shape.tasks_per_node or tasks,
            0 if request.overcommits else shape.cpus_per_task or own.cpus_per_task or 1,
            shape.gpus_per_task or inherited_gpus or 0,
            per_node,
        )

    def _shares(
        self,
        request: StepRequest,
        demand: _Demand,
        counts: dict[int, int],
        gpus: dict[int, list[int]],
    ) -> list[Share]:
        job = self._allocation
        slots = [(place, local) for place, tasks in counts.items() for local in range(tasks)]
        if request.is_cyclic:
            slots.sort(key=lambda slot: slot[1])
        ranks = {slot: rank for rank, slot in enumerate(slots)}
        per_gpu = request.shape.tasks_per_gpu or job.spec.shape.tasks_per_gpu

        def gpus_of(place: int, local: int) -> list[int] | None:
            if each := demand.gpus_per_task:
                return gpus[place][local * each : (local + 1) * each]
            shared = list(range(self._gpus)) if demand.gpus_per_node is None else gpus[place]
            if per_gpu and shared:
                return [shared[local // per_gpu % len(shared)]]
            return None if demand.gpus_per_node is None else shared

        return [
            Share(
                job.nodes[place],
                self.addresses[place],
                (request.is_exact and tasks * demand.cpus_per_task) or job.spec.cpus_per_node,
                [Task(ranks[place, local], gpus_of(place, local)) for local in range(tasks)],
            )
            for place, tasks in counts.items()
        ]


def _gpus_for(demand: _Demand, tasks: int) -> int:
    return max(demand.gpus_per_node or 0, tasks * demand.gpus_per_task)


def _place(demand: _Demand, free: _Free) -> dict[int, int] | None:
    """Tasks by the place of their node, if all have room."""

    def room(place: int) -> int:
        limits = [demand.tasks_per_node, demand.tasks]
        if demand.cpus_per_task:
            limits.append(free.cpus[place] // demand.cpus_per_task)
        if demand.gpus_per_task:
            limits.append(len(free.gpus[place]) // demand.gpus_per_task)
        return min(limits) if len(free.gpus[place]) >= (demand.gpus_per_node or 0) else 0

    usable = [place for place in demand.places if room(place)]
    for choice in usable, sorted(usable, key=room, reverse=True):
        chosen = sorted(choice[: demand.most_nodes])
        counts = deal(demand.tasks, [room(place) for place in chosen])
        if len(chosen) >= demand.least_nodes and sum(counts) == demand.tasks:
            return dict(zip(chosen, counts, strict=True))
    return None
