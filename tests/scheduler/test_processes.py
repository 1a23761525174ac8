"""The real commands in real processes: signals, failover and a disk that fills."""

import asyncio
import json
import re
import resource
import signal
import subprocess
import sys

from berth.runtime.clock import wall_clock
from tests.scheduler.pool import config, heartbeat, report, story, submitted, total
from tests.support.auditor import audit
from tests.support.pools import fetch, samples
from tests.support.processes import eventually


async def printed(process, text):
    await asyncio.to_thread(process.wait_for, text, 90)


def url_of(process):
    return re.search(r"http://127\.0\.0\.1:\d+", process.output())[0]


async def test_a_standby_takes_over_and_a_paused_leader_commits_nothing_more(pool, berth):
    first = berth.start("scheduler", bus=pool.bus)
    await pool.send(config(), submitted("a", 4))
    await pool.wait_for("admitted a")
    second = berth.start("scheduler", "--http", "0", bus=pool.bus)
    await printed(second, "standing by")
    assert fetch(f"{url_of(second)}/readyz") == "ready\n"
    scraped = samples(fetch(f"{url_of(second)}/metrics"))
    assert total(scraped, "berth_leader") == 0
    assert not any("queue" in sample.labels for sample in scraped)

    first.send_signal(signal.SIGSTOP)
    await pool.send(submitted("b", 4), report("completed", "a"))
    await pool.wait_for("admitted b")
    first.send_signal(signal.SIGCONT)
    await printed(first, "lost leadership")

    second.kill()
    await pool.send(submitted("c", 4), report("completed", "b"))
    await pool.wait_for("admitted c")
    decisions = await pool.read()
    assert len(decisions) == 9
    audit(decisions)
    assert first.stop() == 0


async def test_a_lone_schedulers_pause_does_not_count_against_a_node(embedded_pool, berth):
    pool = embedded_pool
    scheduler = berth.start("scheduler", bus=pool.bus)
    await printed(scheduler, "leading")
    settings = {"placement": "Pack", "nodeTimeoutSeconds": 3.5}
    await pool.send(config(settings), submitted("w"), heartbeat("node"))
    await pool.wait_for("admitted w")
    scheduler.send_signal(signal.SIGSTOP)
    await asyncio.sleep(4)
    before = story(await pool.read())
    resumed = wall_clock()
    scheduler.send_signal(signal.SIGCONT)

    evicted = await pool.wait_for("evicted w")
    assert evicted["reason"] == "NodeLost"
    assert "evicted w" in before or evicted["time"] >= resumed + 3500


async def test_a_full_disk_stops_it_with_a_message_and_corrupts_nothing(embedded_pool, berth):
    pool = embedded_pool
    payload = "".join(f"{hash((number,)):x}" for number in range(10_000))
    await pool.send(config(), *(submitted(f"w{n}", payload=payload) for n in range(4)))

    def cap_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    scheduler = berth.start("scheduler", bus=pool.bus, preexec_fn=cap_file_size)
    await eventually(lambda: scheduler.poll() is not None)
    assert scheduler.returncode == 1
    assert re.search(r"^berth: .*disk", scheduler.output(), re.MULTILINE)
    assert "Traceback" not in scheduler.output()

    pool.start()
    await pool.wait_for("admitted w3")
    assert audit(await pool.read()).seq == 9


async def test_up_runs_a_submitted_command_and_serves_the_page(embedded_pool, berth, tmp_path):
    pool = embedded_pool
    up = berth.start("up", "--run", "--http", "0", "--work-dir", tmp_path, bus=pool.bus)
    await pool.send(submitted("w", "100m", queue="default", payload={"command": ["true"]}))
    assert (await pool.wait_for("finished w"))["outcome"] == "Succeeded"
    page = re.search(r"The live page is at (\S+)", up.output())[1]
    assert "<html" in fetch(page)
    scraped = samples(fetch(f"{page}metrics"))
    assert {s.labels["service"] for s in scraped} == {"scheduler", "recorder", "server", "agent"}

    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 0
    logged = [json.loads(line) for line in up.output().splitlines() if line.startswith("{")]
    stopped = [entry["service"] for entry in logged if entry["message"] == "stopped"]
    assert stopped == ["agent", "server", "recorder", "scheduler"]


async def test_config_takes_several_files_and_refuses_a_bad_one(embedded_pool, berth, tmp_path):
    (tmp_path / "a").write_text("queues: {a: {}}\nsettings: {placement: Pack}")
    (tmp_path / "b").write_text("queues: {b: {}}")
    (tmp_path / "bad").write_text("queus: {}")
    bus = embedded_pool.bus
    refused = berth.run("scheduler", "--config", tmp_path / "bad", bus=bus, check=False)
    assert refused.returncode == 1
    assert "queus" in refused.stderr

    berth.start("scheduler", "--config", tmp_path / "a", tmp_path / "b", "--http", "0", bus=bus)
    accepted = await embedded_pool.wait_for("accepted config")
    assert accepted["config"]["queues"].keys() == {"a", "b"}


def test_scheduler_and_up_each_have_their_own_help():
    script = "import berth.cli.commands.up; from berth.cli.commands.scheduler import *"
    both_loaded = [sys.executable, "-c", f"{script}; print(scheduler.help)"]
    assert "Start it twice" in subprocess.check_output(both_loaded, text=True)
