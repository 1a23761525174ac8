"""Turns the description of work that already runs into a run, filling in what it leaves out."""

from berth.engine.fleet.room import Room
from berth.engine.queue import QueueState
from berth.engine.state import State
from berth.model.events import Adopted, PodSet
from berth.model.limits import MAX_DEVICES_PER_NODE
from berth.model.quantity import MILLI, Resources
from berth.model.state import Grant, Phase, Run


def adopted_run(state: State, spec: Adopted, queue: QueueState) -> Run:
    rooms: dict[str, Room] = {}
    grants = tuple(
        Grant(pods.count, _flavors(pods, queue), pods.nodes or None, _devices(state, pods, rooms))
        for pods in spec.all_pod_sets()
    )
    started = state.now if spec.started_time is None else min(spec.started_time, state.now)
    return Run(grants, started, state.next_order(), started=started)


def _flavors(pods: PodSet, queue: QueueState) -> dict[str, str]:
    """As told. An untold resource goes with its group, or else to the group's first flavor."""
    wanted = queue.chargeable(pods.requests)
    flavors: dict[str, str] = {}
    for resources, options in queue.resource_groups(wanted):
        told = [pods.flavors[name] for name in resources if name in pods.flavors]
        flavors |= dict.fromkeys(resources, told[0] if told else next(iter(options)))
    if not queue.shares_fleet:
        flavors |= pods.flavors
    return {name: flavors[name] for name in wanted if name in flavors}


def _devices(
    state: State, pods: PodSet, rooms: dict[str, Room]
) -> dict[str, list[list[int]]] | None:
    """As told, or else the lowest free indexes. The node may be unknown, or smaller than told."""
    wanted = [name for name in state.fleet.device_resources if pods.requests.get(name)]
    if not pods.nodes:
        return None
    devices: dict[str, list[list[int]]] = {name: [] for name in wanted if name not in pods.devices}
    for name, count in pods.nodes.items() if devices else ():
        room = rooms.get(name) or _room_without_limits(state, name)
        rooms[name], load = room.take(pods.requests, count)
        for resource, indexes in devices.items():
            indexes += [seat[resource] for seat in load.seats]
    return devices | {name: pods.devices[name] for name in wanted if name in pods.devices}


def _room_without_limits(state: State, node: str) -> Room:
    resources = state.fleet.device_resources
    largest = Resources(dict.fromkeys(resources, MAX_DEVICES_PER_NODE * MILLI))
    return state.fleet.node(node).room_with(
        Phase.ADMITTED, Phase.EVICTING, start=Room.empty(largest, resources)
    )
