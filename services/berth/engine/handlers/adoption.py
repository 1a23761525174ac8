"""Turns the description of work that already runs into a run, filling in what it leaves out."""

from collections import Counter

from berth.engine.fleet.room import Room, is_device, whole_devices
from berth.engine.lifecycle.state import State
from berth.engine.workloads.queue import QueueState
from berth.model.events import Adopted, PodSet
from berth.model.quantity import MILLI, Resources
from berth.model.state import Grant, Phase, Run


def adopted_run(state: State, spec: Adopted, queue: QueueState) -> Run:
    rooms = _rooms_without_limits(state, spec)
    grants = tuple(
        Grant(pods.count, _flavors(pods, queue), pods.nodes or None, _devices(state, pods, rooms))
        for pods in spec.all_pod_sets()
    )
    started = state.elapsed(spec.started_time)
    return Run(grants, started, state.next_order(), started=started)


def _flavors(pods: PodSet, queue: QueueState) -> dict[str, str]:
    """As told. An untold resource goes with its group, or else to the group's first flavor."""
    wanted = queue.catalog.chargeable(pods.requests)
    flavors: dict[str, str] = {}
    for resources, options in queue.catalog.resource_groups(wanted):
        told = [pods.flavors[name] for name in resources if name in pods.flavors]
        flavors |= dict.fromkeys(resources, told[0] if told else next(iter(options)))
    if not queue.catalog.shares_fleet:
        flavors |= pods.flavors
    return {name: flavors[name] for name in wanted if name in flavors}


def _devices(
    state: State, pods: PodSet, rooms: dict[str, Room]
) -> dict[str, list[list[int]]] | None:
    """As told, or else the lowest free indexes. The node may be unknown, or smaller than told."""
    wanted = _device_resources(state, pods)
    if not pods.nodes:
        return None
    devices: dict[str, list[list[int]]] = {name: [] for name in wanted if name not in pods.devices}
    for name, count in pods.nodes.items() if devices else ():
        rooms[name], load = rooms[name].take(pods.requests, count)
        for resource, indexes in devices.items():
            indexes += [pod[resource] for pod in load.devices]
    return devices | {name: pods.devices[name] for name in wanted if name in pods.devices}


def _device_resources(state: State, pods: PodSet) -> list[str]:
    listed = state.fleet.device_resources
    names = dict.fromkeys([*listed, *pods.requests])
    return [name for name in names if pods.requests.get(name) and is_device(name, listed)]


def _rooms_without_limits(state: State, spec: Adopted) -> dict[str, Room]:
    """The nodes on which it needs devices, each with enough more than are in use there."""
    resources = tuple({name for pods in spec.pod_sets for name in _device_resources(state, pods)})
    needed: Counter[str] = Counter()
    for pods in spec.pod_sets:
        if each := max([pods.requests.get(name, 0) for name in resources], default=0):
            needed.update({name: count * whole_devices(each) for name, count in pods.nodes.items()})
    rooms = {}
    for name, devices in needed.items():
        node = state.fleet.node(name)
        used = (pod for loads in node.residents.values() for load in loads for pod in load.devices)
        last = max([i for pod in used for indexes in pod.values() for i in indexes], default=-1)
        size = Resources(dict.fromkeys(resources, (last + 1 + devices) * MILLI))
        rooms[name] = node.room_with(
            Phase.ADMITTED, Phase.EVICTING, start=Room.empty(size, resources)
        )
    return rooms
