"""A pool as Berth 0.1 left it, when its scheduler, recorder and agent were stopped in turn.

The sample has its embedded log, its agent's directory, and what it answered just before. `done`,
`fails`, `gone` and `lost` are over. `urgent` runs on the static node `rack`, where it preempted
`victim`. The agent of `n1` gave `resumes` back, which left a checkpoint.
"""

import asyncio
import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from berth.log import Bus
from berth.runtime.clock import wall_clock
from tests.log.conftest import certificates  # noqa: F401
from tests.log.test_secured import Secured
from tests.support.auditor import audit
from tests.support.pools import fetch, read_topic, start_service, wait_for_messages, write_topics
from tests.support.processes import ROOT

# Sentences, and the time of asking.
MAY_DIFFER = {"summary", "message", "preemption", "remedies", "history", "time"}


class Released:
    def __init__(self, directory):
        with tarfile.open(Path(__file__).with_name("pool-0.1.tar.gz")) as sample:
            for member in filter(tarfile.TarInfo.isfile, sample):
                (path := directory / member.name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(sample.extractfile(member).read())
        with closing(sqlite3.connect(directory / "log.db")) as log, log:
            log.execute("UPDATE chunks SET time = ?", [wall_clock()])  # Or they would expire.
        self.bus, self.work_dir = Bus(str(directory / "log.db"), "old"), directory / "agent"
        self.answers = json.loads((directory / "answers.json").read_text())

    async def copy_to(self, bus, topics):
        async with self.bus.open() as source, bus.open() as target:
            for topic in topics:
                async for records in source.read(topic):
                    await target.publish({topic: [(each.key, each.value) for each in records]})


@pytest.fixture
def released(tmp_path):
    return Released(tmp_path)


def lines(result):
    return list(map(json.loads, result.stdout.splitlines()))


def assert_kept(old, new, where, *, values=True):
    """`new` has all the fields of `old`."""
    if isinstance(old, dict):
        for name in old:
            assert name in new, f"{where}.{name}"
            if name not in MAY_DIFFER:
                assert_kept(old[name], new[name], f"{where}.{name}", values=values)
    elif isinstance(old, list):
        for place, pair in enumerate(zip(old, new, strict=values)):
            assert_kept(*pair, f"{where}[{place}]", values=values)
    elif values:
        assert old == new, where


def test_the_commands_answer_as_they_did(berth, released):
    for command, answer in released.answers["commands"].items():
        now = lines(berth.run(*command.split(), "--json", bus=released.bus))
        assert_kept(answer, now, command)


def check_that_it_goes_on(berth, released, bus_of):
    """`bus_of` gives each role its way to the pool."""
    admin, answers = bus_of("admin"), released.answers

    def run(*arguments, role="viewer"):
        return berth.run(*arguments, bus=bus_of(role))

    recorder = start_service(berth, "recorder", bus=bus_of("recorder"))
    for route, answer in answers["routes"].items():
        assert_kept(answer, json.loads(fetch(recorder.url + route)), route, values=False)
    scheduler = start_service(berth, "scheduler", bus=bus_of("scheduler"))
    node = "--node", "n1", "--capacity", "cpu=2", "--label", "on=agent"
    directory = "--work-dir", released.work_dir
    agent = start_service(berth, "agent", "--run", *node, *directory, bus=bus_of("agent-run"))

    wait_for_messages(admin, "decisions", type="workload.finished", id="resumes", attempt=2)
    assert run("logs", "resumes", *directory).stdout == "checkpoint\n"
    assert run("logs", "done", *directory).stdout == "hello\n"
    ended = {"type": "workload.completed", "id": "urgent", "attempt": 1}
    write_topics(bus_of("downstream"), reports=[("urgent", ended)])
    wait_for_messages(admin, "decisions", type="workload.admitted", id="victim", attempt=2)
    run("submit", "--id", "new", "--selector", "on=agent", "--wait", "true", role="producer")

    # The recorder goes on from its checkpoint, and a report folds all the decisions anew.
    reported = {row.get("queue"): row for row in lines(run("report", "--json"))}
    for queue, figures in {
        "default": {"admissions": 5, "outcomes": {"Succeeded": 3, "Failed": 1}},
        "vision": {"admissions": 3, "outcomes": {"Succeeded": 1, "Cancelled": 1}},
    }.items():
        *_, recorded = wait_for_messages(admin, "summaries", queue=queue, **figures)
        for name in (
            *figures,
            "count",
            "evictionsByReason",
            "timeToFirstAdmissionMs",
            "wastedSeconds",
        ):
            assert recorded[name] == reported[queue][name], name
    finished = lines(run("workloads", "--state", "finished", "--json"))
    assert [(row["id"], row["outcome"], row.get("exitCode")) for row in finished] == [
        ("new", "Succeeded", 0),
        ("urgent", "Succeeded", None),
        ("resumes", "Succeeded", 0),
        ("gone", "Cancelled", None),
        ("lost", "Rejected", None),
        ("fails", "Failed", 3),
        ("done", "Succeeded", 0),
    ]
    assert audit(read_topic(admin, "decisions")).counts["workload.admitted"] == 8
    assert read_topic(admin, "invalid") == []
    run("replay", role="operator")

    for name, service in {"scheduler": scheduler, "recorder": recorder, "agent": agent}.items():
        families = text_string_to_metric_families(fetch(f"{service.url}/metrics"))
        present = {family.name: family for family in families}
        for metric, old in answers["metrics"][name].items():
            labels = sorted({label for each in present[metric].samples for label in each.labels})
            assert present[metric].type == old["type"], metric
            assert labels == old["labels"] or not (labels and old["labels"]), metric


@pytest.mark.slow
def test_it_goes_on_in_its_embedded_log(berth, released):
    check_that_it_goes_on(berth, released, lambda _: released.bus)


@pytest.mark.slow
@pytest.mark.kafka
def test_it_goes_on_in_kafka_with_its_own_topics_and_acls(
    berth,
    released,
    certificates,  # noqa: F811
    tmp_path,
):
    printed = list(map(json.loads, (ROOT / "tests/log/init-0.1.jsonl").read_text().splitlines()))
    topics = [each["name"].removeprefix("old.") for each in printed if each["type"] == "topic"]
    (tmp_path / "kafka").mkdir()
    cluster = Secured(tmp_path / "kafka", certificates)
    admin = cluster.admin._replace(pool="old")

    def bus_of(role):
        return admin if role == "admin" else cluster.login(role, pool="old")

    with cluster.broker:
        cluster.provision(printed)
        asyncio.run(released.copy_to(admin, topics))
        check_that_it_goes_on(berth, released, bus_of)
        berth.stop_all()
