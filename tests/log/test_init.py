"""`berth init`."""

import json
import subprocess
from itertools import pairwise

import pytest

from berth.log.base import LogError
from berth.log.layout import TOPICS
from berth.log.topic_configs import kafka_configs, risks


def test_it_creates_the_topics_and_can_be_run_again(berth, bus):
    assert f"has its {len(TOPICS) + 2} topics" in berth.run("init", "--tenant", "a", bus=bus).stdout
    again = berth.run("init", "--tenant", "a", "--json", bus=bus)
    assert again.stderr == ""
    shared = {"admissions": 6} if bus.address.startswith("kafka:") else {}
    assert [json.loads(line) for line in again.stdout.splitlines()] == [
        {"type": "topic", "name": f"{bus.pool}.{topic}", "partitions": shared.get(topic, 1)}
        for topic in (*TOPICS, "workloads.a", "replies.a")
    ]


async def test_it_gives_a_tenant_that_is_not_named_its_replies(berth, bus):
    async with bus.open() as log:
        await log.publish({"workloads.old": [(None, b"{}")]})
        berth.run("init", bus=bus)
        assert await log.spans("replies.old")


async def test_a_name_that_clashes_with_replies_is_refused_unless_the_pool_exists(bus):
    async with bus._replace(pool=f"{bus.pool}.replies.a").open() as log:
        with pytest.raises(LogError, match=r"Choose a name without '\.replies'"):
            await log.ensure_topics()
        await log.publish({"state": [(b"head", None)]})
        [warning] = await log.ensure_topics()
        assert f"in a pool {bus.pool}." in warning


def test_the_printed_script_does_what_the_json_says(berth, tmp_path):
    arguments = ("init", "--print", "--pool", "p", "--tenant", "a.")
    records = list(map(json.loads, berth.run(*arguments, "--json").stdout.splitlines()))
    for tool in ("kafka-topics.sh", "kafka-acls.sh"):
        (tmp_path / tool).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / tool).chmod(0o755)
    script = berth.run(*arguments).stdout
    calls = subprocess.check_output(["/bin/sh", "-c", script], env={"PATH": tmp_path}, text=True)

    def values(call, *flags):
        words = call.split()
        return [
            (flag[2:], value)
            for flag, value in pairwise(words)
            if flag[:2] == "--" and flag[2:] in flags
        ]

    created, granted = {}, set()
    for call in calls.splitlines():
        for kind, name in values(call, "topic", "group", "transactional-id"):
            if "--create" in call:
                created[name] = dict(pair.split("=") for _, pair in values(call, "config"))
            for _, operation in values(call, "operation"):
                [(_, principal)] = values(call, "allow-principal")
                granted.add((principal, kind, name, "prefixed" in call, operation))
    assert created == {r["name"]: r["configs"] for r in records if r["type"] == "topic"}
    assert granted == {
        (r["principal"], r["resourceType"], r["name"], r["patternType"] == "prefixed", operation)
        for r in records
        for operation in r.get("operations", ())
    }
    assert {grant[1:] for grant in granted if grant[0] == "User:p-tenant-a."} == {
        ("topic", "p.workloads.a.", False, "Write"),
        ("topic", "p.replies.a.", False, "Read"),
    }


def test_a_name_that_could_break_out_of_the_script_is_refused(berth):
    result = berth.run("init", "--print", "--tenant", "a; true", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot name a tenant" in result.stderr


def test_replication_is_judged_by_what_the_cluster_could_give():
    configs = kafka_configs("decisions", 3) | {"retention.ms": "-1"}
    assert list(risks("decisions", 1, 3, 5, configs)) == []
    assert list(risks("decisions", 1, 1, 1, kafka_configs("decisions", 1))) == []
    [few] = risks("decisions", 1, 1, 5, configs)
    [lax] = risks("decisions", 1, 3, 5, configs | {"min.insync.replicas": "1"})
    [capped] = risks("decisions", 1, 3, 5, configs | {"retention.bytes": "1000"})
    assert "Raise it to 3" in few
    assert "Set it to 2" in lax
    assert "Set it to -1" in capped
