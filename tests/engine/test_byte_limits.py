"""The limits in bytes, and that the bytes which they count are those that memory holds."""

import json
import tracemalloc

import pytest

from berth.engine import Engine
from berth.wire.events import decode_event
from tests.engine.harness import queue, stats

WIDE = "\U0001f600".ljust(240, "x")


def pod_set(**fields):
    return [{"requests": {"cpu": 1}, **fields}]


POD_SETS = {
    "selector": lambda n: pod_set(nodeSelector={f"{n}k{i}": f"v{i}" for i in range(1000)}),
    "wide text": lambda n: pod_set(nodeSelector={f"{n}k{i}{WIDE}": WIDE for i in range(200)}),
    "tolerations": lambda n: pod_set(tolerations=[{"key": f"{n}k{i}"} for i in range(1000)]),
    "affinity": lambda n: pod_set(
        nodeAffinity=[[{"key": f"{n}k{i}", "operator": "Exists"}] for i in range(1000)]
    ),
    "resources": lambda n: pod_set(requests={f"{n}r{i}": 1000 + i for i in range(128)}),
    "pod sets": lambda n: [{"name": f"s{i}", "requests": {"cpu": 1 + n + i}} for i in range(32)],
}


def event(document):
    return decode_event(json.dumps(document).encode())


@pytest.mark.parametrize("kind", POD_SETS)
def test_a_full_queue_holds_about_its_limit_in_memory(kind):
    limit, engine = 4 << 20, Engine()
    queues = {"a": queue(cpu=10_000, more={"maxPendingBytes": limit})}
    config = {"queues": queues, "settings": {"placement": "Pack"}}
    engine.advance([event({"type": "config.applied", "config": config}), event(stats("n"))], 0)
    tracemalloc.start()
    try:
        for number in range(1000):
            submitted = {"type": "workload.submitted", "id": f"w{number}", "queue": "a"}
            (answer,) = engine.advance([event(submitted | {"podSets": POD_SETS[kind](number)})], 0)
            if hasattr(answer, "reason"):
                break
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert answer.reason == "QueueFull"
    assert limit / 4 < held < 1.5 * limit


def test_a_queue_takes_work_again_once_its_bytes_have_stopped_waiting(pool):
    pool.apply({"a": queue(cpu=1, more={"maxPendingBytes": 15_000})})
    large = {"cpu": 1, "payload": "x" * 10_000}
    assert pool.submit("runs", **large) == ["queued runs", "admitted runs#1"]
    assert pool.submit("waits", **large) == ["queued waits"]
    assert pool.submit("refused", **large) == ["rejected refused QueueFull"]
    pool.tell("completed", "runs")
    assert pool.submit("refused", **large) == ["queued refused"]


def test_no_queue_takes_all_of_a_pools_bytes(pool):
    pool.apply({"a": queue(cpu=100), "b": queue(cpu=100)}, maxStoredBytes=100_000)
    large = {"cpu": 1, "payload": "x" * 10_000}
    answers = [pool.submit(f"a{number}", **large)[0] for number in range(6)]
    assert answers[4:] == ["queued a4", "rejected a5 QueueFull"]
    assert pool.submit("b0", "b", **large) == ["queued b0", "admitted b0#1"]
