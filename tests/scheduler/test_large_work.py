"""The largest legal work, against a slow broker, a cap on memory and other tenants."""

import asyncio
import json
from functools import partial
from itertools import islice

import pytest

from berth.engine.query import View
from berth.model.quantity import Resources
from berth.store.replay import verify_history
from tests.scheduler.pool import Pool, config, queue, report, story, submitted, total
from tests.support.auditor import audit
from tests.support.floods import cap_memory, costliest_to_keep, largest_messages, payload
from tests.support.processes import eventually
from tests.support.quotas import limit_writes


async def decided(pool, done, *schedulers):
    """The decisions, without their payloads, up to when `done` holds of them."""
    decisions = []
    async with asyncio.timeout(400), pool.log.follow(["decisions"]) as reader:
        while not done(decisions):
            for scheduler in schedulers:
                assert scheduler.poll() is None, scheduler.output()
            for record in await reader.poll(1000, 0.2):
                decisions.append(json.loads(record.value) | {"payload": None})
    return decisions


def have(count, kind):
    return lambda decisions: sum(d["type"] == f"workload.{kind}" for d in decisions) >= count


@pytest.mark.slow
async def test_a_round_of_payloads_gets_through_a_brokers_quota(kafka, kafka_bus, tmp_path):
    payloads = 120
    async with Pool.on(kafka_bus) as pool:
        pool.start()
        await pool.send(config({"paused": True}, main=queue(payloads)))
        await pool.send(*(submitted(f"w{n}", payload=payload(n)) for n in range(payloads)))
        await decided(pool, have(payloads, "queued"))
        await pool.stop()

        (tmp_path / "client").write_text(f"client.id={kafka_bus.pool}")
        await asyncio.to_thread(limit_writes, kafka, kafka_bus.pool, 1_000_000)
        pool.bus = kafka_bus._replace(kafka_config=tmp_path / "client")
        pool.start()
        await pool.send(config(main=queue(payloads)))
        audit(await decided(pool, have(payloads, "admitted")))
        scraped = await pool.metrics()
    assert total(scraped, "berth_commits_total", result="committed") > payloads / 10
    assert total(scraped, "berth_leader_changes_total") == 1


@pytest.mark.slow
async def test_250_mib_of_payloads_fit_in_a_gib_and_so_does_a_standby(pool, berth):
    start = partial(berth.start, "scheduler", bus=pool.bus, preexec_fn=cap_memory)
    leader = start()
    await pool.send(config(main=queue(100)))
    await pool.wait_for("accepted config")
    standby = start()
    for first in range(0, 1000, 50):
        await pool.send(*(submitted(f"w{n}", payload=payload(n)) for n in range(first, first + 50)))
    await decided(pool, have(1000, "queued"), leader, standby)

    assert leader.stop() == 0
    await pool.send(report("completed", "w0"))
    await decided(pool, have(101, "admitted"), standby)
    assert standby.stop() == 0
    await pool.send(report("completed", "w1"))
    audit(await decided(pool, have(102, "admitted"), start()))
    assert (await pool.latest("admissions"))["w101"]["payload"] == payload(101)


async def test_a_first_config_is_heard_behind_more_work_than_may_wait_for_it(pool, caplog):
    pool.start(heartbeat_seconds=0.3)
    await pool.send(*(submitted(f"w{n}", payload=payload(n)) for n in range(160)))
    await eventually(lambda: any("has no config" in message for message in caplog.messages))
    # Commits go on meanwhile, and the reader fills its buffer for the submissions.
    commits = total(await pool.metrics(), "berth_commits_total")
    await pool.wait_until(pool.metrics, lambda now: total(now, "berth_commits_total") > commits + 1)
    await pool.send(config({"paused": True}))
    await decided(pool, have(160, "queued"))


async def test_one_tenants_largest_messages_do_not_hold_up_anothers(pool, berth):
    await pool.send(config(red=queue(1000, tenant="red"), blue=queue(1000, tenant="blue")))
    await pool.send(*islice(largest_messages("red", "red"), 35), topic="workloads.red")
    for number in range(100):
        await pool.send(submitted(f"blue/{number}", queue="blue"), topic="workloads.blue")
    scheduler = berth.start("scheduler", bus=pool.bus, preexec_fn=cap_memory)

    decisions = await decided(pool, have(120, "queued"), scheduler)
    queued = [d["queue"] for d in decisions if d["type"] == "workload.queued"]
    assert queued[-15:] == ["red"] * 15
    audit(decisions)


@pytest.mark.slow
async def test_a_tenant_is_refused_before_it_fills_a_gib_and_others_go_on(embedded_pool, berth):
    pool = embedded_pool
    scheduler = berth.start("scheduler", bus=pool.bus, preexec_fn=cap_memory)
    await pool.send(config(red=queue(1, tenant="red"), blue=queue(1, tenant="blue")))
    await pool.wait_for("accepted config")
    async with asyncio.timeout(400), pool.log.follow(["decisions"]) as reader:
        for batch in costliest_to_keep("red", "red"):
            await pool.send(*batch, topic="workloads.red")
            answers = {}
            while batch[-1]["id"].encode() not in answers:
                assert scheduler.poll() is None, scheduler.output()
                answers |= {r.key: json.loads(r.value) for r in await reader.poll(1000, 0.2)}
            if refusals := [a for a in answers.values() if a["type"] == "workload.rejected"]:
                break
    assert {refusal["reason"] for refusal in refusals} == {"QueueFull"}

    assert scheduler.stop() == 0
    await pool.send(submitted("blue/w", queue="blue"), topic="workloads.blue")
    again = berth.start("scheduler", bus=pool.bus, preexec_fn=cap_memory)
    await decided(pool, lambda decisions: story(decisions[-1:]) == ["admitted blue/w"], again)


async def test_work_that_names_thousands_of_resources_stops_nothing(pool):
    pool.start()
    await pool.send(config())
    for first in range(0, 70, 10):
        await pool.send(
            *(
                submitted(f"w{n}", requests={f"{n}-{r}".ljust(250, "r"): 1 for r in range(128)})
                for n in range(first, first + 10)
            )
        )
    await pool.send(submitted("ordinary"))
    await pool.wait_for("admitted ordinary")
    await pool.wait_until(
        partial(pool.latest, "queues"), lambda queues: queues["main"]["pending"] == 70
    )
    assert max(len(record.value) for record in await pool.records("queues")) < 1 << 20
    assert (await verify_history(pool.log)).difference is None


async def test_an_output_that_cannot_be_made_is_left_out(embedded_pool, monkeypatch, caplog):
    pool = embedded_pool
    monkeypatch.setattr(View, "queue", lambda *_: 1 // 0)
    monkeypatch.setattr(View, "take_round_report", lambda *_: 1 // 0)
    pool.start()
    await pool.send(config(), submitted("w"))
    await pool.wait_for("admitted w")
    (error,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert "ZeroDivisionError" in error.fields["cause"]


async def test_an_output_of_any_size_is_published_with_its_counts(pool, monkeypatch, caplog):
    vast = Resources({f"{number}".ljust(250, "r"): 1000 for number in range(40_000)})
    status, take_report = View.queue, View.take_round_report

    def vast_status(view, name):
        found = status(view, name)
        found.pending_resources, found.unmet_demand = vast, {"default": vast}
        return found

    def vast_report(view):
        if found := take_report(view):
            found.capacity = vast
            for part in filter(None, [found.admitted, *(each.admitted for each in found.queues)]):
                part.resources = vast
        return found

    monkeypatch.setattr(View, "queue", vast_status)
    monkeypatch.setattr(View, "take_round_report", vast_report)
    pool.start()
    await pool.send(config(), submitted("runs", 4), submitted("waits", 4))
    queues = await pool.wait_until(
        partial(pool.latest, "queues"), lambda queues: queues.get("main", {}).get("pending")
    )
    assert queues["main"]["usage"] == {"default": {"cpu": 4}}
    assert queues["main"]["pendingResources"] == queues["main"]["unmetDemand"] == {}

    async def admitting():
        return [entry for entry in await pool.read("rounds") if "admitted" in entry]

    (entry,) = await eventually(admitting)
    assert (entry["admitted"]["workloads"], entry["queues"], entry["omittedQueues"]) == (1, [], 1)
    assert story(await pool.read()).count("admitted runs") == 1
    assert sum("too large" in message for message in caplog.messages) == 1


async def test_a_step_takes_less_input_where_a_queue_has_many_flavors(pool):
    quotas = [{"flavor": f"f{n}", "nominal": {"cpu": 1}} for n in range(256)]
    pool.start()
    await pool.send(config({"paused": True}, main={"quotas": quotas}))
    await pool.wait_for("accepted config")
    await pool.send(*(submitted(f"w{n}", payload="x" * 5000) for n in range(100)))
    await decided(pool, have(100, "queued"))
    assert (await verify_history(pool.log)).steps >= 50
