"""A node's features are its labels: `gpu=a100` is the feature `a100`, and `ib=true` is `ib`."""

import re
from collections.abc import Mapping

from berth.client.producing.submissions import DEFAULT_QUEUE, default_queue
from berth.model.config import Config, Queue
from berth.model.status import NodeStatus

_OF_GPU_TYPE = re.compile(r"(\b|_)(gpu|accelerator)([._-](product|model|type))?\Z")
_FLAGS = ("", "true")


def feature_of(key: str, value: str) -> str:
    return key if value in _FLAGS else value


def features_of(node: NodeStatus) -> list[str]:
    labels = sorted(node.labels.items())
    return list(dict.fromkeys(feature_of(key, v) for key, v in labels if v != node.node))


def gpu_type(node: NodeStatus) -> str | None:
    named = (v for key, v in sorted(node.labels.items()) if _OF_GPU_TYPE.search(key))
    return next((value for value in named if value not in _FLAGS), None)


def has_labels(node: NodeStatus, labels: Mapping[str, str]) -> bool:
    return labels.items() <= node.labels.items()


def nodes_of(queue: str, config: Config, nodes: list[NodeStatus]) -> list[NodeStatus]:
    """Those of its own flavors. One with no quotas may use any."""
    quotas = config.queues[queue].quotas if queue in config.queues else ()
    flavors = [config.flavors.get(quota.flavor) for quota in quotas]
    wanted = [flavor.node_labels if flavor else {} for flavor in flavors] or [{}]
    return [node for node in nodes if any(has_labels(node, labels) for labels in wanted)]


def queue_named(name: str, config: Config) -> str | None:
    """The queue that a job goes to by this name. Jobs are in the namespace `default`."""
    aliases = {alias: each for each, queue in config.queues.items() for alias in queue.aliases}
    own = name if name in config.queues else None
    return aliases.get(f"default/{name}") or own or aliases.get(name)


def names_of(name: str, queue: Queue) -> list[str]:
    return list(dict.fromkeys([name, *(each.removeprefix("default/") for each in queue.aliases)]))


def queue_spec(name: str, config: Config) -> Queue | None:
    return config.queues.get(queue_named(name, config) or "")


def default_partition(config: Config) -> str | None:
    """A pool's only queue needs no particular name."""
    if len(config.queues) == 1 and default_queue() == DEFAULT_QUEUE:
        return next(iter(config.queues))
    return queue_named(default_queue(), config)
