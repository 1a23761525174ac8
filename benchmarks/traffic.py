"""The standard load: one-pod workloads, dealt in turn to 1,000 queues in cohorts of 10."""

from collections.abc import Callable
from typing import Any, NamedTuple

from berth.log.base import Message

Document = dict[str, Any]

QUEUES = 1000
# How many workloads of the standard load a queue's quota holds.
QUEUE_SIZE = 20

_SUBMISSION = (
    b'{"type":"workload.submitted","id":"%b","queue":"q%d","class":"small","priority":50,'
    b'"requests":{"cpu":1,"memory":1073741824},'
    b'"payload":{"command":["python","train.py","--seed","%d"]}}'
)


class Traffic(NamedTuple):
    config: Document
    # The submission with this number, keyed by its id.
    submission: Callable[[int], Message]


def queue(cohort: str | None, nominal: Document, **preemption: str) -> Document:
    quotas = [{"flavor": "default", "nominal": nominal}]
    return {"quotas": quotas, "preemption": preemption} | ({"cohort": cohort} if cohort else {})


def standard_traffic(count: int = QUEUES) -> Traffic:
    nominal = {"cpu": QUEUE_SIZE, "memory": f"{4 * QUEUE_SIZE}Gi"}
    policy = {"withinQueue": "LowerPriority", "reclaimWithinCohort": "LowerPriority"}
    queues = {f"q{n}": queue(f"c{n // 10}", nominal, **policy) for n in range(count)}

    def submission(number: int) -> Message:
        name = b"q%d.%d" % (number % count, number)
        return name, _SUBMISSION % (name, number % count, number)

    return Traffic({"queues": queues}, submission)
