"""Pools as version 0.1.0 left them, in format 1."""

import json
from functools import partial

import pytest

from berth.runtime.clock import wall_clock
from berth.store.documents import cut
from berth.store.replay import verify_history
from tests.scheduler.pool import heartbeat, report, story, submitted
from tests.support.auditor import audit
from tests.support.floods import cap_memory
from tests.support.samples import stored_sample


async def leave(pool, batch):
    """The inputs that it had read would each be answered as invalid, if they were read again."""
    head = json.loads(batch["state"][-1][1])
    for topic, offsets in head["inputs"].items():
        batch[topic] = [(None, b"read")] * offsets["0"]
    latest = dict(batch["decisions"])
    batch["admissions"] = [(key, latest[key]) for key in (b"runs", b"victim")]
    await pool.log.publish(batch)


async def test_live_work_goes_on(pool):
    await leave(pool, stored_sample(1))
    since = wall_clock() - (await pool.read())[-1]["time"] - 5000
    start = partial(pool.start, clock=lambda: wall_clock() - since)
    await pool.send(heartbeat("node"), submitted("done"), submitted("new", 1.5))
    start()
    await pool.wait_for("queued new")
    await pool.send(report("stopped", "victim"))
    await pool.wait_for("admitted urgent")
    await pool.stop()

    start()
    await pool.send(report("completed", "runs"), report("completed", "urgent"))
    await pool.wait_until(
        partial(pool.latest, "admissions"), lambda held: held.keys() == {"victim", "new"}
    )
    decisions = await pool.read()
    assert audit(decisions).counts["workload.evicted"] == 1
    assert story(decisions).count("admitted runs") == story(decisions).count("queued done") == 1
    assert await pool.read("invalid") == []
    replay = await verify_history(pool.log)
    assert replay.difference is None
    assert replay.confirmed + sum(map(len, replay.skipped)) == len(decisions)
    assert all(seqs.stop <= 11 for seqs in replay.skipped)


@pytest.mark.slow
async def test_a_pool_whose_status_outgrew_its_topic_comes_back(pool, berth):
    """It holds 70 submissions of 4,000 resources each, which are no longer taken."""
    batch = stored_sample(1)
    head, changes = json.loads(batch["state"][-1][1]), json.loads(batch["state"][-2][1])
    counters, chunks = changes["counters"], []
    for number in range(70):
        requests = {f"{number}-{resource}".ljust(250, "r"): 1 for resource in range(4000)}
        event = submitted(f"w{number}", requests=requests, time=counters[0])
        counters[3] += 1
        progress = [event["id"], "main", counters[3], 0, counters[0], counters[0]]
        facts = {"counters": counters, "submissions": [event], "progress": [progress]}
        chunks += cut(json.dumps(facts).encode())
    first = head["changes"]["end"]
    head["changes"]["end"] = head["changes"]["next"] = first + len(chunks)
    batch["state"] += [(b"change:%d" % n, chunk) for n, chunk in enumerate(chunks, first)]
    batch["state"].append((b"head", json.dumps(head).encode()))
    await leave(pool, batch)

    scheduler = berth.start("scheduler", bus=pool.bus, preexec_fn=cap_memory)
    await pool.send(heartbeat("node"), report("stopped", "victim"))
    await pool.wait_for("admitted urgent")
    await pool.wait_until(
        partial(pool.latest, "queues"), lambda queues: queues.get("main", {}).get("pending", 0) > 70
    )
    assert max(len(record.value) for record in await pool.records("queues")) < 1 << 20
    await pool.send(*({"type": "workload.cancelled", "id": f"w{n}"} for n in range(70)))
    await pool.wait_for("finished w69")
    assert scheduler.stop() == 0
