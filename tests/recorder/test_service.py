import json

from berth.model.summaries import ClassSummary, QueueSummary
from berth.wire.codec import decoder, encode
from tests.recorder.support import append, decide, expire_decisions, recomputed, settled
from tests.summary.streams import random_stream, worked_example
from tests.support.pools import metric, read_topic, start_service, wait_for_messages
from tests.support.processes import wait_until


def test_the_figures_outlast_a_crash_and_the_decisions_that_they_came_from(berth, bus):
    stream = random_stream(1, steps=900)
    decide(bus, stream[:300])
    first = berth.start("recorder", bus=bus)
    assert settled(bus, 300) == recomputed(stream[:300])
    decide(bus, stream[300:600])
    settled(bus, 600)
    first.kill()
    first.wait()

    expire_decisions(bus)
    decide(bus, stream[600:])
    second = start_service(berth, "recorder", bus=bus)
    assert settled(bus, len(stream)) == recomputed(stream)
    wait_until(lambda: metric(second, "berth_decision_seq") == len(stream))
    assert metric(second, "berth_events_consumed_total") == len(stream) - 600
    assert metric(second, "berth_missed_decisions") == 0
    assert metric(second, "berth_commits_total", result="committed") >= 1
    assert second.stop() == 0


def test_a_standby_takes_over(berth, embedded_bus):
    stream = random_stream(2)
    decide(embedded_bus, stream[:100])
    leader = berth.start("recorder", bus=embedded_bus)
    leader.wait_for("recording")
    standby = start_service(berth, "recorder", bus=embedded_bus)
    decide(embedded_bus, stream[100:200])
    assert "recording" not in standby.output()
    leader.kill()
    decide(embedded_bus, stream[200:])
    assert settled(embedded_bus, len(stream)) == recomputed(stream)


def test_what_is_no_decision_is_reported_and_the_rest_is_folded(berth, embedded_bus):
    stream = worked_example()
    last = encode(stream[-1])
    junk = [None, b"", b"\xff\xfe", b"[" * 100_000, b'{"type": "workload.queued"}', b"7"]
    junk += [last.replace(b'"v":1', b'"v":2'), last.replace(b"100000", b"9" * 18)]
    junk += [encode(stream[2]).replace(b'"cpu":2', b'"cpu":1e99999999999999999999999')]
    append(embedded_bus, "recorder-state", [(b"head", b"?"), (None, b"?"), (b"part:0", b"?")])
    decide(embedded_bus, [*stream[:3], *junk, *stream[1:]])
    recorder = start_service(berth, "recorder", bus=embedded_bus)

    assert settled(embedded_bus, len(stream)) == recomputed(stream)
    notices = wait_for_messages(embedded_bus, "invalid", len(junk))
    assert [notice["offset"] for notice in notices] == list(range(3, 3 + len(junk)))
    wait_until(lambda: metric(recorder, "berth_invalid_events_total") == len(junk))
    for message in read_topic(embedded_bus, "summaries"):
        decoder(QueueSummary | ClassSummary)(json.dumps(message).encode())


def test_decisions_that_expired_unread_are_reported(berth, embedded_bus):
    stream = random_stream(3)
    decide(embedded_bus, stream[:100])
    first = berth.start("recorder", bus=embedded_bus)
    settled(embedded_bus, 100)
    first.stop()
    decide(embedded_bus, stream[100:150])
    expire_decisions(embedded_bus)
    decide(embedded_bus, stream[150:])

    second = start_service(berth, "recorder", bus=embedded_bus)
    second.wait_for("expired before they were recorded")
    assert settled(embedded_bus, len(stream)) == recomputed(stream[:100] + stream[150:])
    wait_until(lambda: metric(second, "berth_missed_decisions") == 50)


def test_a_newer_checkpoint_is_refused_and_left_alone(berth, embedded_bus):
    decide(embedded_bus, worked_example())
    append(embedded_bus, "recorder-state", [(b"head", b'{"v": 99}')])
    result = berth.run("recorder", bus=embedded_bus, check=False)
    assert result.returncode == 1
    assert "recorder-state has format 99, from a newer Berth" in result.stderr
    assert "Traceback" not in result.stderr
    assert read_topic(embedded_bus, "recorder-state") == [{"v": 99}]


def test_a_damaged_checkpoint_is_made_again_from_the_decisions(berth, embedded_bus):
    stream = worked_example()
    decide(embedded_bus, stream)
    head = {"v": 1, "position": 5, "offset": 0, "parts": 1, "snapshotBytes": 1, "bytesSince": 0}
    append(embedded_bus, "recorder-state", [(b"head", json.dumps(head).encode())])
    berth.start("recorder", bus=embedded_bus).wait_for("the checkpoint is damaged")
    assert settled(embedded_bus, len(stream)) == recomputed(stream)
