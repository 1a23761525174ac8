"""Every reader of decisions, on a sample with types, fields and values that no release has."""

import asyncio
import csv
import json
from contextlib import aclosing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from berth import BlockingClient, Client
from berth.client.execution.admissions import follow_admissions
from berth.model.config import Config
from berth.model.decisions import EvictionReason, Outcome, UnknownDecision
from berth.wire.codec import UNREADABLE, decode_decision, decoder
from berth.wire.events import InvalidEvent, decode_event
from tests.client.support import running
from tests.recorder.support import append, settled
from tests.support.browser import card, open_page
from tests.support.fuzzing import damage_value, trials
from tests.support.mosquitto import Mosquitto
from tests.support.pools import metric, read_topic, start_service, wait_for_messages
from tests.support.processes import eventually
from tests.wire.test_schemas import SCHEMAS, validator

LINES = Path(__file__).with_name("decisions.jsonl").read_bytes().splitlines()
SAMPLE = [json.loads(line) for line in LINES]
CONFIG, _, _, ADMITTED, THROTTLED, EVICTED, *_ = LINES


def keyed(*lines):
    return [(str(json.loads(line).get("id", "")).encode() or None, line) for line in lines]


@pytest.fixture
def pool(embedded_bus):
    append(embedded_bus, "decisions", keyed(*LINES))
    return embedded_bus


def test_what_is_known_is_read_as_before_and_the_rest_is_kept_or_left_out(caplog):
    accepted, unknown, _, admitted, _, evicted, *_ = map(decode_decision, LINES)
    vision = accepted.config.queues["vision"]
    assert vision.quotas[0].nominal == {"cpu": 4000}
    assert (vision.preemption.within_queue, vision.queueing_strategy) == (
        "LowerPriority",
        "BestEffortFIFO",
    )
    assert unknown == UnknownDecision(type="pool.forecast", seq=2, time=SAMPLE[1]["time"])
    assert admitted.pod_sets[0].tolerations[0].operator == "Within"
    assert isinstance(evicted.reason, EvictionReason)
    assert evicted.reason == evicted.reason.value == "CarbonBudget"
    assert evicted.reason not in list(EvictionReason)
    known = decode_decision(EVICTED.replace(b"CarbonBudget", b"NodeLost"))
    assert known.reason is EvictionReason.NODE_LOST

    decode_decision(CONFIG.replace(b"regions", b"planets"))
    assert "'planets' in a way that only a newer Berth knows" in caplog.text


def test_what_goes_in_stays_strict():
    with pytest.raises(UNREADABLE):
        decoder(Config)(json.dumps(SAMPLE[0]["config"]).encode())
    report = {"type": "workload.completed", "id": "a", "attempt": 1, "outcome": "Superseded"}
    with pytest.raises(InvalidEvent):
        decode_event(json.dumps(report).encode())
    assert not validator("workload.completed").is_valid(report)
    assert not validator("config").is_valid(SAMPLE[0]["config"])


def test_any_change_to_a_config_leaves_its_decision_readable():
    for rng in trials(500):
        config = damage_value(rng, SAMPLE[0]["config"])
        if isinstance(config, dict):
            data = json.dumps(SAMPLE[0] | {"config": config}).encode()
            assert decode_decision(data).revision == 1


def test_the_schemas_pass_new_fields_and_values():
    known = [each for each in SAMPLE if (SCHEMAS / f"{each['type']}.json").exists()]
    assert len(known) == 9
    for decision in known:
        # A field that changes its form is more than a schema can allow for.
        text = json.dumps(decision).replace('{"day": 2, "night": 1}', "2")
        validator(decision["type"]).validate(json.loads(text))


def test_the_client_gives_every_decision_whole_from_any_seq_and_no_wait_hangs(pool):
    with BlockingClient(pool.address, pool.pool) as client:
        for seq in range(1, len(SAMPLE) + 1):
            read = list(client.decisions(seq, follow=False))
            assert [decision.fields for decision in read] == SAMPLE[seq - 1 :]
        assert next(iter(client.decisions(2, follow=False))).id is None
        refused, odd = client.wait_many(["refused", "odd"], timeout=60)
        admission = client.wait_admitted("odd", timeout=60)
    assert (refused.outcome, refused.reason) == ("Rejected", "=OutOfSeason")
    assert (odd.outcome, odd.succeeded) == ("Superseded", False)
    assert admission.pod_sets[0].tolerations[0]["operator"] == "Within"


def test_a_damaged_decision_is_not_taken_for_an_expired_one(embedded_bus):
    append(embedded_bus, "decisions", [*keyed(*LINES[:2]), (None, b"{"), *keyed(*LINES[3:])])
    with BlockingClient(embedded_bus.address, embedded_bus.pool) as client:
        assert next(iter(client.decisions(3, follow=False))).seq == 4


@pytest.mark.parametrize("after", [[], [THROTTLED]], ids=["alone", "before an unknown type"])
async def test_an_executor_obeys_an_eviction(embedded_bus, after):
    reasons, started = [], asyncio.Event()

    async def work(attempt):
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            reasons.append(attempt.stop_reason)

    async with (
        embedded_bus.open() as log,
        Client(embedded_bus.address, embedded_bus.pool) as client,
    ):
        await log.publish({"admissions": keyed(ADMITTED, THROTTLED)})
        async with running(client.execute(work)):
            await started.wait()
            await log.publish({"admissions": keyed(EVICTED, *after)})
            assert await eventually(lambda: reasons) == ["CarbonBudget"]
        async with aclosing(follow_admissions(log)) as late:
            assert (await anext(late))["evicted"].reason == "CarbonBudget"


def test_a_node_on_mqtt_gets_decisions_whole_and_obeys_them(berth, embedded_bus, tmp_path):
    bus = embedded_bus
    with Mosquitto(tmp_path) as mosquitto:
        start_service(berth, "bridge", "--mqtt", mosquitto.url, bus=bus)
        berth.start("agent", "--run", "--node", "n1", "--mqtt", mosquitto.url, "--pool", bus.pool)
        decisions = mosquitto.peer(f"{bus.pool}/nodes/n1/decisions")
        lists = mosquitto.peer(f"{bus.pool}/nodes/n1/admissions")
        append(bus, "decisions", keyed(*LINES))
        append(bus, "admissions", keyed(ADMITTED))
        assert [decisions.next()["seq"] for _ in range(5)] == [4, 6, 7, 11, 12]
        assert lists.next(lambda listed: listed["admissions"])["admissions"] == [SAMPLE[3]]
        wait_for_messages(bus, "reports", type="workload.started")
        append(bus, "admissions", keyed(EVICTED, THROTTLED))
        wait_for_messages(bus, "reports", type="workload.stopped")


def test_the_recorder_counts_it_all_through_a_restart_and_shows_it(berth, embedded_bus):
    append(embedded_bus, "decisions", keyed(*LINES[:8]))
    first = berth.start("recorder", bus=embedded_bus)
    settled(embedded_bus, 8)
    first.stop()
    append(embedded_bus, "decisions", keyed(*LINES[8:]))
    recorder = start_service(berth, "recorder", bus=embedded_bus)

    vision = settled(embedded_bus, len(LINES))["summary.queue", "vision"]
    validator("summary.queue").validate(vision)
    assert vision["evictionsByReason"] == {"CarbonBudget": 1}
    assert vision["rejectionsByReason"] == {"=OutOfSeason": 1}
    assert vision["outcomes"] == {"Superseded": 1}
    assert (vision["resources"]["cpu"]["usedSeconds"], vision["resources"]["cpu"]["nominal"]) == (
        30,
        4,
    )
    assert metric(recorder, "berth_missed_decisions") == 0
    assert "damaged" not in recorder.output()
    assert read_topic(embedded_bus, "invalid") == []
    with open_page(recorder.url) as page:
        for text in "epoch", "superseded", "Carbon budget":
            expect(card(page, "Recent decisions")).to_contain_text(text)


def test_watch_report_and_why_show_it(berth, pool, tmp_path):
    assert (
        berth.run("watch", "--no-follow", "--json", bus=pool).stdout.encode().splitlines() == LINES
    )
    lines = berth.run("watch", "--no-follow", "--id", "evicted", bus=pool).stdout.splitlines()
    assert "throttled  evicted in vision: from a newer Berth" in lines[2]
    assert "CarbonBudget" in lines[3]

    assert "1 CarbonBudget" in berth.run("report", "--out", tmp_path, bus=pool).stdout
    assert json.loads((tmp_path / "summary.json").read_text())["missedDecisions"] == 0
    rows = list(csv.DictReader((tmp_path / "workloads.csv").read_text().splitlines()))
    assert (rows[0]["last eviction reason"], rows[1]["outcome"]) == ("CarbonBudget", "Superseded")

    assert "=OutOfSeason" in berth.run("why", "refused", bus=pool).stdout
    assert Outcome("Superseded") in berth.run("why", "odd", bus=pool).stdout


def test_rounds_shows_new_reasons(berth, embedded_bus):
    excluded = [{"reason": "TooWarm", "key": "cpu", "nodes": 2}]
    blocked = [{"reason": "Nightfall", "workloads": 1, "example": "w", "excludedNodes": excluded}]
    queue = {"queue": "q", "weight": 1, "share": 0, "pending": 1, "blocked": blocked}
    counts = dict.fromkeys(("round", "revision", "considered", "skippedByShape", "nodes"), 1)
    report = {"type": "round.report", "time": 0, "termination": "Dusk", "omittedQueues": 0}
    report |= counts | {"queues": [queue]}
    validator("round.report").validate(report)
    append(embedded_bus, "rounds", [(None, json.dumps(report).encode())])
    shown = berth.run("rounds", "-vv", bus=embedded_bus).stdout
    assert all(word in shown for word in ("Dusk", "Nightfall", "2 nodes excluded: TooWarm cpu"))
