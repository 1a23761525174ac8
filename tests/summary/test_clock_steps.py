"""The figures count elapsed time, whatever was done to the scheduler's clock."""

import json
import random

import pytest

from berth.summary.fold import Fold
from berth.summary.report import Report
from berth.wire.codec import encode
from tests.recorder.support import decide, recomputed, settled
from tests.summary.streams import Stream, on_a_clock, queue, random_stream

HOUR = 3_600_000
STEPS = (500, 2 * HOUR, 24 * HOUR, 10 * 365 * 24 * HOUR)


def stepped(stream, seed, stated=True):
    rng, offset = random.Random(seed), 0
    for decision in stream:
        if rng.random() < 0.05:
            offset = rng.choice(STEPS) * rng.choice((-1, 0, 1))
        yield on_a_clock(decision, offset, stated)


def report_of(decisions, out=None, **window):
    report = Report(out, title="", **window)
    report.add(decisions)
    return report.finish()


@pytest.mark.parametrize("seed", range(10))
def test_a_report_is_that_of_a_clock_that_always_read_as_it_does_now(seed):
    stream = random_stream(seed)
    with_steps = list(stepped(stream, seed))
    offset = with_steps[-1].clock_offset
    steady = [on_a_clock(decision, offset, stated=False) for decision in stream]
    for window in {}, {"since": steady[80].time, "until": steady[220].time}:
        assert report_of(with_steps, clock_offset=offset, **window) == report_of(steady, **window)


@pytest.mark.parametrize("seed", range(5))
def test_steps_that_nobody_announced_give_no_negative_figure_and_a_bounded_chart(seed, tmp_path):
    decisions = list(stepped(random_stream(seed), seed, stated=False))
    run = report_of(decisions, tmp_path)
    assert run.summary.time == decisions[-1].time
    assert run.boundaries == sorted(set(run.boundaries))
    assert len(run.boundaries) <= 322
    assert b"-" not in encode([run.pool, run.waits, run.summary.pool.resources]).replace(b"e-", b"")
    assert ",-" not in (tmp_path / "workloads.csv").read_text()


def test_time_goes_on_counting_after_an_unannounced_step_back():
    stream = Stream().config(9000, a=queue(cpu=1)).queued(9000, "w").admitted(9000, "w", cpu=1)
    stream.queued(9010, "before").queued(1810, "after").finished(1830, "w")
    fold = Fold()
    fold.add(stream)
    assert fold.summary().pool.time_to_finish_ms.max == 30_000


def test_the_recorder_and_the_command_agree_through_steps_and_a_restart(berth, embedded_bus):
    stream = random_stream(3)
    decisions = list(stepped(stream, 3))
    decide(embedded_bus, decisions[:150])
    first = berth.start("recorder", bus=embedded_bus)
    settled(embedded_bus, 150)
    first.stop()
    decide(embedded_bus, decisions[150:])
    berth.start("recorder", bus=embedded_bus)
    steady = [on_a_clock(each, decisions[-1].clock_offset, stated=False) for each in stream]
    assert settled(embedded_bus, len(stream)) == recomputed(steady)

    until = steady[250].time
    shown = berth.run("report", "--json", "--until", until, bus=embedded_bus).stdout
    expected = report_of(steady, until=until).summary.pool
    assert json.loads(shown.splitlines()[0]) == json.loads(encode(expected))
