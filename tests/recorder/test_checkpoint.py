import json
import random
from pathlib import Path

import pytest

from berth.recorder.checkpoint import Checkpoint
from berth.recorder.schedule import Schedule
from berth.summary.fold import Fold
from berth.summary.ledger import Ledger
from berth.wire.codec import decoder, encode
from tests.summary.streams import Stream, on_a_clock, queue, random_stream, worked_example


def summary_of(decisions):
    fold = Fold()
    fold.add(decisions)
    return fold.summary()


async def test_recovery_between_any_commits_gives_the_same_figures(bus):
    rng, stream = random.Random(4), random_stream(4, steps=600)
    async with bus.open() as log:
        await log.ensure_topics()
        position = 0
        while position < len(stream):
            checkpoint = Checkpoint(log, snapshot_floor_bytes=0)
            fold, recovered = await checkpoint.recover()
            assert (recovered or 0) == position
            assert fold.summary() == summary_of(stream[:position])
            for _ in range(rng.randint(1, 12)):
                step = stream[position : position + rng.randint(1, 20)]
                fold.add(step)
                position += len(step)
                await log.publish({"recorder-state": await checkpoint.save(fold, position)})


async def test_what_recovery_must_read_does_not_grow_with_history(embedded_bus):
    stream = Stream()
    for index in range(3000):
        stream.queued(index, f"w{index}").admitted(index, f"w{index}", cpu=1)
        if index >= 10:
            stream.finished(index, f"w{index - 10}")
    async with embedded_bus.open() as log:
        checkpoint, fold = Checkpoint(log, snapshot_floor_bytes=10_000), Fold(())
        written, live = 0, {}
        for start in range(0, len(stream), 30):
            fold.add(stream[start : start + 30])
            messages = await checkpoint.save(fold, start)
            await log.publish({"recorder-state": messages})
            written += len(messages)
            live |= dict(messages)
    assert written - json.loads(live[b"head"])["offset"] < 40 < written / 10
    assert sum(len(value or b"") for value in live.values()) < 20_000


@pytest.mark.parametrize(("version", "clock_step"), [(1, 0), (2, 7_200_000), (3, 7_200_000)])
async def test_each_stored_format_is_still_read_and_carried_on(embedded_bus, version, clock_step):
    """A sample is snapshots and changes up to seven decisions. The clock steps after three."""
    lines = Path(__file__).with_name(f"checkpoint-v{version}.jsonl").read_text().splitlines()
    frozen = [(key.encode(), value and value.encode()) for key, value in map(json.loads, lines)]
    stream = [on_a_clock(each, clock_step * (each.seq > 3)) for each in worked_example()]
    async with embedded_bus.open() as log:
        await log.publish({"recorder-state": frozen})
        checkpoint = Checkpoint(log, snapshot_floor_bytes=1 << 20)
        fold, position = await checkpoint.recover()
        assert position == 7
        fold.add(stream[position:])
        saved = await checkpoint.save(fold, len(stream))
        await log.publish({"recorder-state": saved})
        again, _ = await Checkpoint(log, snapshot_floor_bytes=0).recover()
    assert fold.summary() == again.summary() == summary_of(stream)
    kept = [key for key, value in dict(frozen + saved).items() if value]
    assert not any(key.startswith(b"part:") for key in kept)


def test_a_config_changes_only_the_queues_that_it_sets_otherwise():
    stream = Stream().config(0, a=queue(cpu=1), b=queue(cpu=1), c=queue(cpu=1))
    stream.config(1, a=queue(cpu=1), b=queue(cpu=2), d=queue(cpu=1))
    fold = Fold(())
    fold.add(stream[:1])
    saved = [encode(part) for part in fold.snapshot()]
    fold.add(stream[1:])
    assert fold.changed() == (["b", "c", "d"], [])
    saved += [encode(part) for part in fold.changes()]
    assert Fold(map(decoder(Ledger), saved)).summary() == summary_of(stream)


def test_a_busy_stream_is_throttled_and_a_quiet_one_is_soon_swept():
    schedule, commits, sweeps = Schedule(0), [], []
    for now in (tick / 100 for tick in range(12_000)):
        if now < 60:
            schedule.heard(now)
        sweep = schedule.sweep_due(now)
        if sweep or schedule.commit_due(now):
            (sweeps if sweep else commits).append(now)
            schedule.committed(now, sweep=sweep, changed=10, summaries=1000, open_workloads=0)
    assert 100 < len(commits) <= 121
    assert len(sweeps) == 2
    assert sweeps[0] < 60 < sweeps[1] < 63
