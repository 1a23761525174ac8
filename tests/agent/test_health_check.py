"""`--health-check`: a real command, beside a real agent."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from berth.agent.host.health_check import HealthCheck
from berth.agent.settings import HealthCheckSettings
from berth.runtime.logs import Logger
from berth.wire.events import decode_event
from tests.support.pools import metric, read_topic, start_service, wait_for_messages
from tests.support.processes import wait_until


async def first_verdict(command, timeout=60):
    context = SimpleNamespace(logger=Logger("agent"), registry=CollectorRegistry())
    check = HealthCheck(HealthCheckSettings(command, 600, timeout), "gpu-07", context)
    at_first, running = check.verdict, asyncio.create_task(check.run())
    while check.verdict is at_first and not running.done():
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()
    return check.verdict


def is_gone(pid_file):
    try:
        return ") Z " in Path(f"/proc/{int(pid_file.read_text())}/stat").read_text()
    except OSError:
        return True


@pytest.mark.parametrize(
    ("command", "fault", "devices"),
    [
        ("echo all is well, and nothing faulty: really", None, {}),
        ("echo a; echo no $BERTH_NODE >&2; echo; exit 3", "exit code 3: no gpu-07", {}),
        ("kill -9 $$", "signal 9", {}),
        ("read line", "exit code 1", {}),
        (r"printf 'faulty: 3 too hot\r\n  Faulty:GPU-a'", None, {"3": "too hot", "GPU-a": ""}),
        (r"printf 'faulty: 1\n\377'; false", "exit code 1: \ufffd", {"1": ""}),
        ("seq 500000; echo faulty: 2; head -c 9999999 /dev/zero", None, {"2": ""}),
    ],
)
async def test_what_a_check_says(command, fault, devices):
    fault = fault and f"the health check failed with {fault}"
    assert await first_verdict(command) == (fault, devices)


async def test_a_check_can_name_only_so_many_devices():
    assert len((await first_verdict("seq -f 'faulty: %g' 99999")).devices) == 1024


async def test_a_check_that_hangs_has_failed():
    verdict = await first_verdict("sleep 600", timeout=0.1)
    assert verdict.fault == "the health check did not end in 0.1 s"


async def test_what_a_check_leaves_running_is_killed_and_not_waited_for(tmp_path):
    assert await first_verdict(f"sleep 600 & echo $! > {tmp_path}/pid") == (None, {})
    wait_until(lambda: is_gone(tmp_path / "pid"))


def test_heartbeats_follow_the_check_and_never_wait_for_it(berth, embedded_bus, driver, tmp_path):
    def says(text):
        (tmp_path / "draft").write_text(text)
        (tmp_path / "draft").rename(script)

    def told(fault, faulty):
        def is_told():
            last = read_topic(embedded_bus, "nodes")[-1]
            return (last.get("fault"), last.get("faultyDevices")) == (fault, faulty) and last

        return wait_until(is_told, what=f"a heartbeat with {fault} and {faulty}")

    script, go, pid = tmp_path / "check.sh", tmp_path / "go", tmp_path / "pid"
    says(f"until [ -e {go} ]; do sleep 0.05; done")
    driver.wire(lambda one, other: 50, lambda one, other: one // 2 == other // 2)
    service = start_service(
        berth,
        *("agent", "--run", "--work-dir", tmp_path / "work", "--interval", "0.1"),
        *("--health-check", f". {script}", "--health-check-interval", "0.05"),
        *("--health-check-timeout", "600", "--capacity", "fpga=3", "--device-group", "fpga=0-1"),
        bus=embedded_bus,
        env=driver.env | {"CUDA_VISIBLE_DEVICES": "4,6,5,7"},
    )
    wait_for_messages(embedded_bus, "nodes", 3, fault="the first health check has not ended")
    go.touch()
    told(None, None)
    says("echo /data is not mounted; exit 2")
    told("the health check failed with exit code 2: /data is not mounted", None)
    says("echo faulty: 6 too hot")
    driver.say(7, action=1)
    event = decode_event(json.dumps(told(None, {"nvidia.com/gpu": [1, 3]})).encode())
    assert event.device_groups == {"nvidia.com/gpu": ((0, 2), (1, 3)), "fpga": ((0, 1), (2,))}
    assert metric(service, "berth_agent_faulty_devices", resource="nvidia.com/gpu") == 2
    assert metric(service, "berth_agent_health_checks_total", result="failed") >= 1
    assert "the health check says: too hot" in service.output()
    says("true")
    driver.say(7, action=0)
    told(None, None)
    assert metric(service, "berth_agent_faulty_devices") == 0

    says(f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600")
    wait_until(pid.exists)
    assert service.stop() == 0
    wait_until(lambda: is_gone(pid))


def test_jobs_go_round_a_faulty_gpu_and_get_linked_ones(berth, embedded_bus, driver, tmp_path):
    driver.wire(lambda one, other: 50, lambda one, other: one % 4 == other % 4)
    driver.say(0, listed=0b00110011, action=1)
    options = "--run", "--http", "0", "--work-dir", tmp_path / "work"
    berth.start("up", *options, "--health-check", "true", bus=embedded_bus, env=driver.env)
    wait_for_messages(embedded_bus, "nodes", faultyDevices={"nvidia.com/gpu": [0]})
    asked = "submit", "--follow", "--gpu", "2", "printenv", "CUDA_VISIBLE_DEVICES"
    assert berth.run(*asked, bus=embedded_bus).stdout == "1,3\n"
