"""How much input one step may take. The engine applies it all, and all else waits meanwhile."""

from berth.model.config import Config

# The engine needs a tenth of a second for this much, or two if it is all unlike pod sets.
_BYTES = 256 << 10
# Each pod set is matched with each flavor of its queue. Past this many, that is most of its cost.
_FEW_FLAVORS = 4


def step_bytes(config: Config | None) -> int:
    queues = config.queues.values() if config else ()
    flavors = max([len(queue.quotas) for queue in queues], default=0)
    return _BYTES * _FEW_FLAVORS // max(_FEW_FLAVORS, flavors)
