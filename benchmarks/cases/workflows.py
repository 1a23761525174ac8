"""What dependencies and arrays cost the engine, beside as many independent workloads."""

import gc
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from random import Random

import orjson

from benchmarks.bench import Bench
from benchmarks.figures import Figure, at_most
from benchmarks.stepper import LONGEST_STEP, Stepper, collecting_as_the_scheduler
from benchmarks.traffic import Document, queue
from berth.engine import Engine
from berth.model.indexes import Indexes, read_ranges
from berth.wire.events import decode_event

_WIDE = 1000

# The submissions of that many workloads, which all depend on `root`.
Graph = Callable[[int], Iterable[Document]]


def _job(id_: str, parent: str | None = None, **fields: object) -> Document:
    job: Document = {"type": "workload.submitted", "id": id_, "queue": "q", "requests": {"cpu": 1}}
    return job | fields | ({"after": [{"id": parent}]} if parent else {})


def _independent(count: int) -> Iterable[Document]:
    return (_job(f"w-{n}") for n in range(count))


def _chain(count: int) -> Iterable[Document]:
    return (_job(f"w-{n}", f"w-{n - 1}" if n else "root") for n in range(count))


def _shuffled_chain(count: int) -> Iterable[Document]:
    return Random(0).sample(list(_chain(count)), count)


def _children(count: int) -> Iterable[Document]:
    return (_job(f"w-{n}", "root") for n in range(count))


def _array(count: int) -> Iterable[Document]:
    return [_job("w", "root", array={"indexes": f"1-{count}"})]


def _paired(count: int) -> Iterable[Document]:
    half = {"indexes": f"1-{count // 2}"}
    return [
        _job("p", "root", array=half),
        _job("c", array=half, after=[{"id": "p", "sameIndex": True}]),
    ]


# With how many run at once.
_GRAPHS: dict[str, tuple[Graph, int]] = {
    "a chain": (_chain, 1),
    "children of one parent": (_children, _WIDE),
    "an array": (_array, _WIDE),
    "two arrays, paired": (_paired, _WIDE),
}


def _config(cores: int) -> Document:
    return {"type": "config.applied", "config": {"queues": {"q": queue(None, {"cpu": cores})}}}


def _play(graph: Graph, count: int, cores: int, outcome: str = "Succeeded") -> Stepper:
    with collecting_as_the_scheduler():
        run = Stepper()
        run.configure(_config(cores))
        run.send(chain([_job("root")], graph(count)))
        while run.running:
            ends = [{"id": id_, "attempt": attempt} for id_, attempt in run.running.items()]
            run.send({"type": "workload.completed", "outcome": outcome, **end} for end in ends)
    run.audit.expect("workload.finished", 1 + count)
    run.audit.expect("workload.admitted", 1 + count if outcome == "Succeeded" else 1)
    return run


def _bytes_a_task(submissions: list[Document], count: int) -> float:
    engine = Engine()
    engine.advance([decode_event(orjson.dumps(_config(1)))], 0)
    tracemalloc.start()
    try:
        engine.advance([decode_event(orjson.dumps(each)) for each in submissions], 0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0] / count
    finally:
        tracemalloc.stop()


def _bytes_a_freed_task(indexes: str, count: int) -> float:
    """Their counterparts have ended, from the last to the first, and there is no room."""
    queues = {"q": queue(None, {"cpu": count}), "full": queue(None, {"cpu": 1})}
    config = {"queues": queues, "settings": {"idRetentionSeconds": 1}}
    array = {"indexes": indexes}
    after = [{"id": "p", "sameIndex": True}]
    last_first = list(Indexes(indexes))[::-1]
    read_ranges.cache_clear()  # What it keeps of these indexes is to be counted.
    ends = ({"type": "workload.completed", "id": f"p-{n}", "attempt": 1} for n in last_first)
    events = chain(
        [{"type": "config.applied", "config": config}, _job("hog", queue="full")],
        [_job("p", array=array), _job("c", queue="full", array=array, after=after)],
        ends,
    )
    tracemalloc.start()
    try:
        engine = Engine()
        for now, event in enumerate(events):
            engine.advance([decode_event(orjson.dumps(event))], now)
        engine.advance([], count + 5000)  # By then the counterparts are forgotten.
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    status = engine.view.queue("full")
    assert status is not None and (status.pending, status.ineligible) == (count, 0)
    return size / count


def workflows(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000, 50)
    bench.note(f"CPU time for each of {count:,} workloads, from its submission to its end.")
    bench.note(f"Independent ones run as many at once: one beside a chain, and else {_WIDE:,}.")
    for _ in range(bench.runs):
        plain = {cores: _play(_independent, count, cores).seconds for cores in (1, _WIDE)}
        for cores, seconds in plain.items():
            yield Figure(f"independent, {cores:,} at once", 1e6 * seconds / count, "µs")
        for name, (graph, cores) in _GRAPHS.items():
            run = _play(graph, count, cores)
            yield Figure(f"{name}: cost", run.seconds / plain[cores], "x", at_most(2))
            yield Figure(f"{name}: longest step", 1000 * run.longest, "ms", LONGEST_STEP)
        failing = {name: graph for name, (graph, _) in _GRAPHS.items()}
        for name, graph in (failing | {"a chain sent in any order": _shuffled_chain}).items():
            longest = _play(graph, count, 1, "Failed").longest
            yield Figure(f"{name}, failing: longest step", 1000 * longest, "ms", LONGEST_STEP)

        indexes = {"indexes": f"1-{count}"}
        listed = {"indexes": ",".join(map(str, range(1000, 1000 + count)))}
        paired = _job("c", array=indexes, after=[{"id": "p", "sameIndex": True}])
        for name, array in ("a range", indexes), ("listed one by one", listed):
            size = _bytes_a_task([_job("p", array=array)], count)
            yield Figure(f"a waiting task: {name}", size, "bytes", at_most(300))
        size = _bytes_a_task([_job("p", array=indexes), paired], count)
        yield Figure("a waiting task: sameIndex", size, "bytes", at_most(300))
        for name, array in ("a range", indexes), ("listed", listed):
            size = _bytes_a_freed_task(array["indexes"], count)
            yield Figure(
                f"a waiting task: sameIndex, {name}, eligible", size, "bytes", at_most(300)
            )
