import json
from functools import partial

from berth.store import load_engine
from berth.store.replay import verify_history
from tests.scheduler.pool import config, heartbeat, queue, report, story, submitted, total

BAD = [
    None,
    b"",
    b"\xff\xfe\x00",
    b"null",
    b"[1, 2]",
    b'{"type": 7}',
    b'{"type": "\\ud800"}',
    b'{"type": "scheduler.resumed"}',
    b'{"type": "tick", "time": 99999999999999}',
    b'{"type": "workload.cancelled", "id": "x", "v": 2}',
    b'{"type": "workload.submitted", "id": null, "queue": "main", "requests": {}}',
    b'{"type": "workload.submitted", "id": "\xc3(", "queue": "main", "requests": {}}',
    b'{"type": "workload.submitted", "id": "x", "queue": "main", "requests": {"cpu": 1e999999}}',
    b'{"type": "node.stats", "node": "a/b", "capacity": {}}',
    b'{"type": "workload.completed", "id": "x", "attempt": 99999999999999999999999}',
    b"[" * 100_000,
    json.dumps(submitted("huge", padding="x" * (1 << 20))).encode(),
]
INPUTS = ("config", "nodes", "workloads", "workloads.team", "reports")


def padded(event, size):
    """The event as exactly `size` bytes."""
    short = len(json.dumps(event | {"padding": ""}))
    return json.dumps(event | {"padding": "x" * (size - short)}).encode()


async def test_each_bad_message_gets_one_notice_and_the_next_is_handled(pool):
    pool.start()
    for topic in INPUTS:
        misplaced = report("started", "x") if topic == "nodes" else heartbeat("n")
        await pool.send(*BAD, misplaced, topic=topic)
    await pool.send(config(), submitted("good"))
    await pool.wait_for("admitted good")
    expected = len(INPUTS) * (len(BAD) + 1)
    notices = await pool.wait_until(partial(pool.read, "invalid"), lambda n: len(n) >= expected)

    assert len({(n["topic"], n["partition"], n["offset"]) for n in notices}) == len(notices)
    assert len(notices) == expected
    assert {n["topic"] for n in notices} == {f"{pool.bus.pool}.{topic}" for topic in INPUTS}
    assert {n["reason"] for n in notices} == {"json", "schema", "limit", "wrong_topic", "version"}
    assert max(len(json.dumps(notice)) for notice in notices) < 3000
    assert story(await pool.read()) == ["accepted config", "queued good", "admitted good"]
    await pool.wait_until(
        pool.metrics, lambda scraped: total(scraped, "berth_invalid_events_total") == expected
    )


async def test_a_message_at_each_limit_is_admitted_stored_and_replayed(pool):
    long = "n" * 253
    labels = {f"{number:06}".ljust(253, "k"): long for number in range(8000)}
    large = config(main=queue(200_000), **{long: queue(str(2**63))})
    large["config"]["flavors"] = {"unused": {"nodeLabels": labels}, "pad": {"nodeLabels": {}}}
    pad = large["config"]["flavors"]["pad"]["nodeLabels"]
    while (room := (4 << 20) - len(json.dumps(large["config"]))) > 260:
        for _ in range(max(1, room // 210)):
            pad[f"{len(pad):06}".ljust(200, "p")] = ""
    pad["000000".ljust(200, "p")] = "v" * (room // 2)
    pad["000001".ljust(200, "p")] = "v" * (room - room // 2)
    assert len(json.dumps(large["config"])) == 4 << 20

    payload = "p" * ((256 << 10) - 2)
    deep = json.loads("[" * 63 + "]" * 63)
    pod_sets = [{"name": f"s{n}", "count": 3125, "requests": {"cpu": 1}} for n in range(32)]
    pool.start()
    await pool.send(large)
    await pool.send(
        padded(submitted("payload", payload=payload), 1 << 20),
        submitted("deep", payload=deep),
        submitted(long, 2**63, queue=long, user=long),
        {"type": "workload.submitted", "id": "gang", "queue": "main", "podSets": pod_sets},
        topic="workloads",
    )
    held = await pool.wait_until(partial(pool.latest, "admissions"), lambda held: len(held) == 4)
    assert (held["payload"]["payload"], held["deep"]["payload"]) == (payload, deep)
    assert held[long]["podSets"][0]["requests"] == {"cpu": 2**63}
    await pool.stop()

    assert await pool.read("invalid") == []
    assert len([*(await load_engine(pool.log)).view.workloads()]) == 4
    replay = await verify_history(pool.log)
    assert (replay.difference, replay.confirmed) == (None, 9)


async def test_strangers_records_on_the_schedulers_own_topics_are_passed_over(pool):
    pool.start()
    await pool.send(config(), submitted("before"))
    await pool.wait_for("admitted before")
    await pool.stop()
    junk = [(b"stranger", b"\xff{")] * 100
    await pool.log.publish({"state": junk, "journal": junk})

    pool.start()
    await pool.send(submitted("after"))
    assert (await pool.wait_for("admitted after"))["seq"] == 5
    assert (await verify_history(pool.log)).confirmed == 5
