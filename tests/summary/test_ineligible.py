"""Time spent ineligible is no wait for room."""

import csv
import random
from itertools import pairwise

import pytest

from berth.model.decisions import Outcome
from berth.summary.fold import Fold
from berth.summary.ledger import Ledger
from berth.summary.report import Report
from berth.wire.codec import decode_decision, decoder, encode
from tests.engine.harness import Pool
from tests.engine.harness import queue as engine_queue
from tests.summary.streams import Stream, on_a_clock, queue


def pipeline():
    stream = Stream().config(0, a=queue(cpu=4))
    for name in "child", "doomed", "gated":
        stream.queued(0, name, ineligible=True)
    stream.queued(0, "held").finished(50, "doomed", Outcome.CANCELLED)
    stream.admitted(120, "child", eligible=100, cpu=1).finished(140, "child")
    stream.admitted(150, "held", eligible=145, cpu=1).requeued(160, "held")
    return stream.queued(200, "late", ineligible=True)


def run_of(decisions, out=None, **window):
    report = Report(out, title="", **window)
    report.add(decisions)
    return report.finish()


@pytest.mark.parametrize("clock_step", [0, 7_200_000])
def test_the_figures_that_were_worked_out_on_paper(tmp_path, clock_step):
    stream = [on_a_clock(each, clock_step * (each.seq > 5)) for each in pipeline()]
    pool = run_of(stream, tmp_path).summary.pool
    assert (pool.time_to_admission_ms.max, pool.time_to_first_admission_ms.mean) == (20_000, 12_500)
    assert (pool.mean_bounded_slowdown, pool.time_to_finish_ms.max) == (2, 140_000)
    assert (pool.pending, pool.ineligible, pool.oldest_pending_ms) == (3, 2, 55_000)
    with (tmp_path / "workloads.csv").open() as table:
        rows = {r["id"]: (r["ms waiting"], r["ms ineligible"]) for r in csv.DictReader(table)}
    assert rows == {
        "child": ("20000", "100000"),
        "doomed": ("0", "50000"),
        "gated": ("0", "200000"),
        "held": ("45000", "145000"),
        "late": ("0", "0"),
    }


def test_a_checkpoint_at_any_point_loses_none_of_it():
    stream = pipeline().admitted(300, "held", eligible=290, cpu=1)
    for cut in range(len(stream)):
        first = Fold(())
        first.add(stream[:cut])
        second = Fold([decoder(Ledger)(encode(part)) for part in first.snapshot()])
        second.add(stream[cut:])
        pool = second.summary().pool
        assert (pool.ineligible, pool.time_to_admission_ms.mean) == (2, (20_000 + 25_000) // 2)


@pytest.mark.parametrize("since", [None, 333_333])
def test_the_backlog_chart_has_each_wait_where_it_was(since):
    rng, moments, waits = random.Random(1), [], []
    for n in range(200):
        queued, eligible, admitted = sorted(rng.randrange(1, 1000) for _ in range(3))
        moments += [(queued, 0, f"w{n}", None), (admitted, 1, f"w{n}", eligible)]
        waits.append((eligible * 1000, admitted * 1000))
    stream = Stream().config(0, a=queue(cpu=4))
    for time, _, name, eligible in sorted(moments):
        if eligible is None:
            stream.queued(time, name, ineligible=rng.random() < 0.7)
        else:
            stream.admitted(time, name, eligible=eligible, cpu=1)
    run = run_of(stream, since=since)
    assert run.pool.pending == pytest.approx(
        [
            sum(max(0, min(end, last) - max(start, first)) for first, last in waits) / (end - start)
            for start, end in pairwise(run.boundaries)
        ]
    )


def test_an_array_counts_as_its_tasks_and_its_limit_is_no_wait():
    pool, fold = Pool(twin=False), Fold()
    pool.apply({"a": engine_queue(cpu=4)})
    pool.submit("sweep", cpu=1, array={"indexes": "0-2", "maxRunning": 1})
    for index in range(3):
        pool.tell("completed", f"sweep-{index}", at=100 * (index + 1))
    fold.add(decode_decision(encode(each)) for each in pool.decisions)
    figures = fold.summary().pool
    assert (figures.count, figures.outcomes, figures.unfinished) == (3, {"Succeeded": 3}, 0)
    assert (figures.time_to_admission_ms.max, figures.seq) == (0, len(pool.decisions))
