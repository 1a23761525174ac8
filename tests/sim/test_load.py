"""`berth load`, `berth demo` and `berth replay` with real services."""

import asyncio
import json
import signal

import pytest

from berth.log import Bus
from berth.model import topics
from berth.summary.fold import Fold
from berth.wire.codec import decode_decision, encode
from tests.sim.samples import GENERATED, GENERATOR, node_lines, teams
from tests.support.auditor import audit
from tests.support.kafka import Broker
from tests.support.processes import wait_until

HEADER = "id,queue,submit,runtime,limit,cpu\n"


def records(bus, topic):
    async def read():
        async with bus.open() as log:
            return [record async for batch in log.read(topic) for record in batch]

    return asyncio.run(read())


def decisions(bus):
    return [record.value for record in records(bus, topics.DECISIONS)]


def wait_for_admission(bus, count=1):
    wait_until(lambda: sum(b'"workload.admitted"' in line for line in decisions(bus)) >= count)


def test_a_load_runs_twice_and_the_recorder_agrees_with_the_decisions(berth, bus, write, tmp_path):
    berth.start("scheduler", bus=bus)
    berth.start("recorder", bus=bus)
    source = write("g.yaml", GENERATOR)
    for _ in range(2):
        printed = berth.run("load", source, "--out", tmp_path, "--json", bus=bus).stdout
        assert json.loads(printed)["pool"]["outcomes"] == {"Succeeded": GENERATED}
    assert json.loads((tmp_path / "summary.json").read_text()) == json.loads(printed)

    stream = decisions(bus)
    assert audit(stream, drained=True).counts["Succeeded"] == 2 * GENERATED
    fold = Fold()
    fold.add(map(decode_decision, stream))
    summary = json.loads(encode(fold.summary()))
    expected = {f"queue/{name}": figures for name, figures in summary["queues"].items()}
    expected |= {f"class/{name}": figures for name, figures in summary["classes"].items()}
    wait_until(
        lambda: expected == {r.key.decode(): json.loads(r.value) for r in records(bus, "summaries")}
    )

    assert f"Verified {len(stream):,} decisions" in berth.run("replay", bus=bus).stdout
    queue = {"quotas": [{"flavor": "rf", "nominal": {"cpu": 1000}}]}
    roomy = write("roomy.json", {"queues": dict.fromkeys(summary["queues"], queue)})
    inputs = len(records(bus, topics.CONFIG)), len(records(bus, topics.WORKLOADS))
    printed = berth.run("replay", "--config", roomy, "--json", bus=bus).stdout
    recorded, tried = json.loads(printed)["pool"]["runs"]
    assert recorded["meanWaitMs"] == summary["pool"]["timeToAdmissionMs"]["mean"]
    assert (tried["count"], tried["unfinished"], tried["evictions"]) == (2 * GENERATED, 0, 0)
    assert tried["meanWaitMs"] < recorded["meanWaitMs"]
    assert inputs == (len(records(bus, topics.CONFIG)), len(records(bus, topics.WORKLOADS)))
    assert decisions(bus) == stream


def test_a_load_rides_out_a_scheduler_that_is_killed(berth, embedded_bus, write):
    bus = embedded_bus
    scheduler = berth.start("scheduler", bus=bus)
    trace = write("t.csv", HEADER + "".join(f"j{n},a,{n},20,20,1\n" for n in range(60)))
    options = ("--config", write("c.json", teams(4, placement="Pack")), "--speed", 100)
    load = berth.start("load", trace, *options, "--nodes", write("n", node_lines(2, 2)), bus=bus)
    wait_for_admission(bus)
    scheduler.kill()
    berth.start("scheduler", bus=bus)
    assert load.wait(120) == 0
    counts = audit(decisions(bus), drained=True).counts
    assert (counts["Succeeded"], counts["workload.evicted"]) == (60, 0)
    wait_until(lambda: not berth.run("nodes", "--json", bus=bus).stdout)


@pytest.mark.slow
def test_a_load_rides_out_a_broker_that_is_killed(berth, write, tmp_path):
    trace = write("t.csv", HEADER + "".join(f"j{n},a,{n / 10},0.2,,1\n" for n in range(60)))
    with Broker(tmp_path / "kafka") as broker:
        bus = Bus(f"kafka://{broker.address}")
        berth.start("scheduler", bus=bus).wait_for("leading", 120)
        load = berth.start("load", trace, bus=bus)
        wait_for_admission(bus)
        broker.kill()
        broker.start()
        assert load.wait(200) == 0
        assert audit(decisions(bus), drained=True).counts["Succeeded"] == 60


def test_a_pool_with_other_work_is_refused_and_left_alone(berth, embedded_bus, write):
    berth.start("scheduler", bus=embedded_bus)
    theirs = {"type": "workload.submitted", "id": "theirs", "queue": "a", "requests": {"cpu": 1}}
    berth.run("publish", "-", input=json.dumps(theirs), bus=embedded_bus)
    result = berth.run("load", write("g.yaml", GENERATOR), bus=embedded_bus, check=False)
    assert (result.returncode, "such as theirs" in result.stderr) == (1, True)
    assert records(embedded_bus, topics.CONFIG) == []


def test_without_a_scheduler_nothing_is_published(berth, embedded_bus, write):
    source = write("g.yaml", GENERATOR)
    result = berth.run("load", source, "--timeout", 0.3, bus=embedded_bus, check=False)
    assert (result.returncode, "no scheduler answered" in result.stderr) == (1, True)
    assert records(embedded_bus, topics.CONFIG) == []


def test_however_a_load_ends_the_next_finds_the_pool_usable(berth, embedded_bus, write, tmp_path):
    bus, config = embedded_bus, ("--config", write("c.json", teams(1)))
    berth.start("scheduler", bus=bus)
    endless = write("endless.csv", HEADER + "runs,a,0,9999,,2\nwaits,a,0,9999,,2\n")

    killed = berth.start("load", endless, *config, bus=bus)
    wait_for_admission(bus)
    killed.kill()

    interrupted = berth.start("load", endless, *config, "--out", tmp_path, bus=bus)
    wait_until(lambda: any(b"admitted" in line and b'"runs@' in line for line in decisions(bus)))
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(60) == 1
    assert "Cancelling 2 workloads that an earlier load left" in interrupted.output()
    assert json.loads((tmp_path / "summary.json").read_text())["pool"]["unfinished"] == 2

    timed_out = berth.run("load", endless, *config, "--timeout", 4, bus=bus, check=False)
    assert (timed_out.returncode, "timed out" in timed_out.stderr) == (1, True)

    stuck = berth.run("load", write("huge.csv", HEADER + "huge,a,0,1,,3\n"), *config, bus=bus)
    assert "1 for ExceedsMaxQuota: huge" in stuck.stdout
    assert audit(decisions(bus), drained=True).counts["Cancelled"] == 7


def test_a_load_keeps_its_users_and_knows_their_leftovers(berth, embedded_bus, write):
    bus, header = embedded_bus, "id,user,submit,runtime,cpu\n"
    berth.start("scheduler", bus=bus)
    killed = berth.start("load", write("a.csv", header + "a,u1,0,9999,1\n"), bus=bus)
    wait_for_admission(bus)
    killed.kill()
    result = berth.run("load", write("b.csv", header + "b,u2,0,0.1,1\n"), bus=bus)
    assert "Cancelling 1 workload that an earlier load left" in result.stderr
    queued = [json.loads(line) for line in decisions(bus) if b'"workload.queued"' in line]
    assert [decision["user"] for decision in queued] == ["u1", "u2"]


@pytest.mark.slow
def test_a_load_waits_for_a_budget_that_will_renew(berth, embedded_bus, write):
    berth.start("scheduler", bus=embedded_bus)
    # In a period there is room for one limit of 3 s, and never for one of 9 s.
    budget = {"hours": {"cpu": 0.001}, "periodSeconds": 10}
    quotas = [{"flavor": "f", "nominal": {"cpu": 1}}]
    queue = {"quotas": quotas, "budget": budget, "defaultRuntimeSeconds": 3}
    trace = write("t.csv", HEADER + "".join(f"j{n},a,0,1,{n},1\n" for n in (2.9, 3, 3.1, 9)))
    config = write("c.json", {"queues": {"a": queue}})
    result = berth.run("load", trace, "--config", config, bus=embedded_bus)
    assert "Waiting for a budget to renew" in result.stderr
    assert "1 for OverBudget: j9" in result.stdout


def test_the_demo_shows_borrowing_and_preemption(berth, tmp_path):
    printed = berth.run("demo", cwd=tmp_path).stdout
    for words in "127 succeeded", "was borrowed", "CohortReclamation", "InQueuePreemption", "next":
        assert words in printed
    assert list(tmp_path.iterdir()) == []
