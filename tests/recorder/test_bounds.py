"""Whatever users name, the recorder's messages and commits stay small."""

from berth.model.summaries import QueueSummary
from berth.recorder.checkpoint import Checkpoint
from berth.recorder.outputs import COMMIT_BYTES, in_commits, summaries
from berth.summary.fold import Fold
from berth.wire.codec import decoder
from tests.recorder.support import decide, settled
from tests.summary.streams import Stream, queue


def longest_name(number):
    return str(number).ljust(253, "\x01")


def flood(workloads):
    """Work that is evicted, each with a class and 128 resources of its own."""
    stream = Stream().config(0, a={}, b={})
    for index in range(workloads):
        names = map(longest_name, range(128 * index, 128 * (index + 1)))
        stream.queued(index, f"w{index}", class_=longest_name(index))
        stream.admitted(index, f"w{index}", **dict.fromkeys(names, 1))
        stream.evicted(index + 1, f"w{index}").requeued(index + 1, f"w{index}")
    return stream


def test_a_flood_of_resources_displaces_neither_the_usual_ones_nor_another_queues(
    berth, embedded_bus
):
    stream = flood(30).queued(30, "usual").admitted(30, "usual", cpu=2)
    stream.queued(30, "rare", queue="b").admitted(30, "rare", fpga=1).finished(90, "usual")
    decide(embedded_bus, stream)
    berth.start("recorder", bus=embedded_bus)
    published = settled(embedded_bus, len(stream))
    a, b = published["summary.queue", "a"], published["summary.queue", "b"]
    assert (a["resources"]["cpu"]["usedSeconds"], a["unmeteredAdmissions"]) == (120, 28)
    assert b["resources"]["fpga"]["usedSeconds"] == 60


def test_a_vast_quota_gives_a_summary_of_its_most_used_resources_in_under_a_mebibyte():
    names = [longest_name(number) for number in range(2000)]
    stream = Stream().config(0, a=queue(**dict.fromkeys(names, 1))).queued(0, "w")
    stream.admitted(0, "w", **dict.fromkeys(names[-300:], 2**60)).evicted(9, "w").requeued(9, "w")
    fold = Fold()
    fold.add(stream)
    (_, of_queue), (_, of_class) = summaries(fold, ["a"], ["small"])
    assert max(len(of_queue), len(of_class)) < 1 << 20
    summary = decoder(QueueSummary)(of_queue)
    assert summary.resources.keys() < set(names[-300:])
    assert summary.omitted_resources == 2000 - len(summary.resources)
    assert len(fold.summary().queues["a"].resources) == 2000


async def test_a_large_checkpoint_takes_several_commits_and_a_crash_between_them_is_safe(
    embedded_bus,
):
    stream = Stream().config(0, a=queue(cpu=1))
    for index in range(12_000):
        stream.queued(index, longest_name(index)[:40], user="u" * 253)
    async with embedded_bus.open() as log:
        checkpoint, fold = Checkpoint(log, snapshot_floor_bytes=0), Fold(())
        for position in range(1, 6):
            fold.add(stream[:position])
            await log.publish({"recorder-state": await checkpoint.save(fold, position)})
        fold.add(stream)
        saved = await checkpoint.save(fold, len(stream))
        *early, last = in_commits(saved, [], summaries(fold, ["a"], []))
        assert len(early) > 2
        for batch in early:
            assert sum(len(value) for _, value in batch["recorder-state"]) <= COMMIT_BYTES
            await log.publish(batch)
            before, position = await Checkpoint(log, 0).recover()
            assert (before.seq, position) == (5, 5)
        await log.publish(last)
        after, _ = await Checkpoint(log, 0).recover()
    assert after.summary() == fold.summary()
