"""Streams of decisions, written by hand or drawn at random, with no engine behind them."""

import random

import orjson
from msgspec.structs import replace

from berth.model.config import Config
from berth.model.decisions import (
    Admitted,
    AdmittedPodSet,
    ConfigAccepted,
    Evicted,
    EvictionReason,
    Finished,
    Outcome,
    Queued,
    Rejected,
    RejectionReason,
    Requeued,
)
from berth.model.events import NO_PAYLOAD
from berth.model.quantity import Resources
from berth.wire.codec import decoder

GPU = "nvidia.com/gpu"
HOSTILE_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "=1+1",
    "\x1b[31mred\x1b]0;title\x07",
    "constructor",
]


def queue(cohort="all", flavor="rf", **nominal):
    return {"cohort": cohort, "quotas": [{"flavor": flavor, "nominal": nominal}]}


class Stream(list):
    """Each method appends a decision. Times are seconds."""

    def __init__(self):
        super().__init__()
        self._about = {}
        self._attempts = {}

    def _add(self, kind, time, **fields):
        self.append(kind(seq=len(self) + 1, time=round(time * 1000), **fields))
        return self

    def _attempt(self, kind, time, id, **fields):
        return self._add(kind, time, **self._about[id], attempt=self._attempts[id], **fields)

    def config(self, time, cohorts=None, settings=None, **queues):
        document = {"queues": queues, "cohorts": cohorts or {}, "settings": settings or {}}
        config = decoder(Config)(orjson.dumps(document))
        return self._add(ConfigAccepted, time, revision=1, config=config)

    def queued(self, time, id, queue="a", class_="small", submitted=None, **fields):
        self._about[id] = {"id": id, "queue": queue, "class_": class_}
        self._attempts[id] = 0
        submitted = round((time if submitted is None else submitted) * 1000)
        fields = {"namespace": "default", "name": id, "priority": 0} | fields
        return self._add(Queued, time, **self._about[id], submitted_time=submitted, **fields)

    def admitted(
        self, time, id, count=1, flavor="rf", flavors=None, adopted=False, eligible=None, **requests
    ):
        self._attempts[id] += 1
        flavors = flavors or dict.fromkeys(requests, flavor)
        pods = AdmittedPodSet("main", count, Resources.parse(requests), flavors, {}, ())
        fields = {"namespace": "default", "name": id, "priority": 0, "payload": NO_PAYLOAD}
        fields |= {"borrowing": False, "borrowed": {}, "adopted": adopted}
        fields["eligible_time"] = None if eligible is None else round(eligible * 1000)
        return self._attempt(Admitted, time, id, pod_sets=(pods,), **fields)

    def evicted(self, time, id, reason=EvictionReason.IN_QUEUE_PREEMPTION):
        return self._attempt(Evicted, time, id, reason=reason, message="", deadline=0, nodes={})

    def requeued(self, time, id, forced=False):
        return self._attempt(Requeued, time, id, nodes={}, forced=forced)

    def finished(self, time, id, outcome=Outcome.SUCCEEDED):
        return self._attempt(Finished, time, id, nodes={}, outcome=outcome)

    def rejected(self, time, id, queue, reason=RejectionReason.UNKNOWN_QUEUE):
        return self._add(
            Rejected, time, id=id, queue=queue, class_="small", reason=reason, message=""
        )


def on_a_clock(decision, offset, stated=True):
    moved = replace(decision, time=decision.time + offset, clock_offset=offset * stated)
    if isinstance(moved, Queued):
        moved.submitted_time += offset
    elif isinstance(moved, Admitted) and moved.eligible_time is not None:
        moved.eligible_time += offset
    return moved


def worked_example():
    """Two queues of 4 cpu in one cohort, over 100 seconds."""
    stream = Stream().config(0, a=queue(cpu=4), b=queue(cpu=4))
    stream.queued(10, "big", class_="large", user="ada").admitted(10, "big", count=3, cpu=2)
    stream.queued(30, "urgent", queue="b", submitted=28, user="bo")
    stream.evicted(30, "big", EvictionReason.COHORT_RECLAMATION).requeued(40, "big", forced=True)
    stream.admitted(40, "urgent", cpu=4).finished(45, "urgent")
    stream.admitted(50, "big", count=3, cpu=2).finished(90, "big")
    stream.queued(90, "starved").rejected(100, "typo", "nowhere")
    return stream


def late_quotas():
    """114 GPUs are in use for 100 seconds, and a quota of 200 begins after 26."""
    stream = Stream().config(0, a={}).queued(0, "w").admitted(0, "w", **{GPU: 114})
    return stream.config(26, a=queue(**{GPU: 200})).finished(100, "w")


def mostly_starved():
    """Of 953 workloads, 52 start."""
    stream = Stream().config(0, a=queue(cpu=52))
    for n in range(953):
        stream.queued(0, f"w{n}")
    for n in range(52):
        stream.admitted(n, f"w{n}", cpu=1)
    return stream


def hostile_stream():
    stream = Stream().config(0, **{name: queue(name, **{name: 1}) for name in HOSTILE_NAMES})
    for name in HOSTILE_NAMES:
        stream.queued(1, name, queue=name, class_=name, user=name, namespace=name)
        stream.admitted(2, name, **{name: 2})
    for name in HOSTILE_NAMES:
        stream.evicted(3, name).requeued(4, name)
    return stream


def random_stream(seed, steps=300, queues=3):
    """Legal lifecycles with everything in them: reused ids, adoption, changes of quota."""
    rng = random.Random(seed)
    stream, time = Stream(), 1_767_225_600
    names = [f"q{index}" for index in range(queues)]
    states = {}

    def configure():
        quotas = {name: queue(cpu=rng.randint(0, 8), memory="1Ti") for name in names}
        stream.config(time, **{name: quota for name, quota in quotas.items() if rng.random() < 0.9})

    def admit(id, adopted=False):
        requests = {"cpu": rng.choice([0.001, 0.5, 3]), "memory": "64Gi"}
        stream.admitted(
            time, id, rng.randint(1, 3), rng.choice(["rf", "spot"]), None, adopted, **requests
        )
        states[id] = "admitted"

    configure()
    for _ in range(steps):
        time += rng.choice([0, 0, 0.001, 1.5, 40])
        id, roll = f"w{rng.randrange(8 * queues)}", rng.random()
        state = states.get(id)
        if roll < 0.01:
            configure()
        elif roll < 0.03:
            stream.rejected(time, "bad", rng.choice(["nowhere", *names]))
        elif state is None:
            class_, user = rng.choice(["small", "large"]), rng.choice([None, "ada", "bo"])
            submitted, adopted = time - rng.choice([0, 0.2]), roll > 0.95
            stream.queued(
                time, id, rng.choice(names), class_, submitted, user=user, adopted=adopted
            )
            states[id] = "waiting"
            if adopted:
                admit(id, adopted=True)
        elif state == "waiting" and roll < 0.9:
            admit(id)
        elif state == "admitted" and roll < 0.4:
            stream.evicted(time, id, rng.choice(list(EvictionReason)))
            states[id] = "evicted"
        elif state == "evicted" and roll < 0.8:
            stream.requeued(time, id, forced=roll < 0.2)
            states[id] = "waiting"
        else:
            outcomes = {"waiting": Outcome.CANCELLED, "evicted": Outcome.EVICTED}
            stream.finished(time, id, outcomes.get(states.pop(id), Outcome.SUCCEEDED))
    return stream
