"""The largest messages that a user may send, and a cap on the memory that they may cost."""

import json
import resource
from itertools import count
from random import Random

from berth.model.limits import MAX_MESSAGE_BYTES, MAX_PAYLOAD_BYTES

GIB = 1 << 30
KINDS = 7


def cap_memory():
    """For a process's `preexec_fn`."""
    resource.setrlimit(resource.RLIMIT_AS, (GIB, GIB))


def payload(seed, size=MAX_PAYLOAD_BYTES):
    """Text of `size` bytes as JSON, which compresses little."""
    return Random(seed).randbytes(size // 2 - 1).hex()


def _long(number):
    return f"{number:08}".ljust(253, "x")


def _filled(event):
    """A message of the largest size. What fills it is the slowest kind of JSON to pass over."""
    text = json.dumps(event, separators=(",", ":"))[:-1] + ',"padding":['
    return (text + "[0]," * ((MAX_MESSAGE_BYTES - len(text)) // 4 - 1) + "0]}").encode()


def largest_messages(tenant, queue):
    """Each of the `KINDS` in turn, for ever. Four are valid submissions."""
    for turn in count():
        names = (f"{tenant}/{turn}-{kind}" for kind in count())
        small = {"type": "workload.submitted", "queue": queue, "requests": {"cpu": 1}}
        terms = {_long(1000 * turn + n): _long(n) for n in range(1000)}
        resources = {_long(1000 * turn + n): 1 for n in range(127)}
        pod_sets = [{"name": f"s{n}", "count": 3000, "requests": resources} for n in range(24)]
        selective = [{"requests": {"cpu": 1}, "nodeSelector": terms}]
        gang = {"type": "workload.submitted", "queue": queue}
        yield _filled(small | {"id": (first := next(names)), "payload": payload(turn)})
        yield _filled(small | {"id": next(names), "payload": [[]] * (MAX_PAYLOAD_BYTES // 3 - 1)})
        yield _filled(gang | {"id": next(names), "podSets": selective, "payload": payload(-turn)})
        yield _filled(gang | {"id": next(names), "podSets": pod_sets})
        yield _filled({"type": "workload.reprioritized", "id": first, "priority": 1})
        yield _filled({"type": "workload.cancelled", "id": first})
        yield _filled(small | {"id": None})


def costliest_to_keep(tenant, queue):
    """Batches of valid submissions that take several times their length in memory."""
    for turn in count():
        # One such letter makes Python keep four bytes for each of the others.
        wide = {f"{_long(1000 * turn + n)[:-1]}\U0001f600": "\U0001f600" for n in range(1000)}
        short = {f"{turn}-{n}": f"{n}" for n in range(1000)}
        kinds = [
            [{"requests": {"cpu": 1}, "nodeSelector": wide}],
            [{"requests": {"cpu": 1}, "nodeSelector": short}],
            [
                {"name": f"s{n}", "requests": {f"{turn}-{r}": n + 1 for r in range(128)}}
                for n in range(32)
            ],
            *(
                [
                    {"name": f"s{n}", "requests": {"cpu": 10 * turn + each + n + 1}}
                    for n in range(32)
                ]
                for each in range(10)
            ),
        ]
        event = {"type": "workload.submitted", "queue": queue}
        yield [
            event | {"id": f"{tenant}/{turn}-{n}", "podSets": pods} for n, pods in enumerate(kinds)
        ]
