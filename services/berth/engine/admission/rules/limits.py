"""Plain limits, which need neither quota nor nodes to be checked."""

from berth.engine.admission.request import Request
from berth.engine.admission.rules.allowances import Allowances
from berth.engine.admission.rules.rule import Blocked, Rule, Words
from berth.engine.fleet.gang import Gang
from berth.engine.fleet.inventory import Fleet
from berth.engine.fleet.room import is_device, whole_devices
from berth.engine.support.conditions import NEVER, Condition
from berth.engine.workloads.shape import Choice
from berth.model.config import Config, Flavor
from berth.model.explanation import Explanation
from berth.model.status import WaitReason

# With the submission itself, an admission then stays under the 8 MiB that any broker takes.
_MAX_ADDED_BYTES = 5 << 20
_BYTES_BESIDE_A_NAME = 12
_BYTES_BESIDE_A_TOLERATION = 80
_BYTES_A_DEVICE = 8


class DecisionSize(Rule):
    """An admission names every node, device and label, and must fit in one message."""

    reasons = (WaitReason.DECISION_TOO_LARGE,)

    def applies(self, config: Config) -> bool:
        return config.settings.is_placing or any(map(_bytes_of, config.flavors.values()))

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        if choice.counts == [1]:
            return None  # The limit on a config is limit enough.
        size = sum([_bytes_of(option.flavor) for options in choice.picks for option in options])
        if choice.gang is not None:
            size += _bytes_of_placement(request.pool.fleet, choice.gang)
        return Blocked(WaitReason.DECISION_TOO_LARGE) if size > _MAX_ADDED_BYTES else None

    def may_refuse(self, request: Request, choice: Choice) -> Condition:
        return NEVER

    def explain(self, request: Request, explanation: Explanation) -> Words:
        return Words(
            "its admission could name more nodes, devices and labels than one message holds",
            ["Submit it with fewer pods or fewer pod sets."],
        )


def _bytes_of(flavor: Flavor) -> int:
    labels = [len(key + value) + _BYTES_BESIDE_A_NAME for key, value in flavor.node_labels.items()]
    tolerations = [len(t.key + t.value) + _BYTES_BESIDE_A_TOLERATION for t in flavor.tolerations]
    return sum(labels) + sum(tolerations)


def _bytes_of_placement(fleet: Fleet, gang: Gang) -> int:
    size, nodes = 0, len(fleet.index.matcher.open)
    for kind, count in gang.parts:
        size += min(count, nodes) * (fleet.longest_name + _BYTES_BESIDE_A_NAME)
        for name, each in kind.requests.pairs:
            if is_device(name, fleet.device_resources):
                # More than the fleet has is for the rule of nodes to refuse.
                most = max(count, whole_devices(fleet.capacity.get(name, 0)))
                size += min(count * whole_devices(each), most) * _BYTES_A_DEVICE
    return size


RULES = (DecisionSize(), Allowances())
