"""`berth agent` on the bus: what it sends, and what it refuses."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from berth import __version__
from berth.cli.commands.agent import agent
from berth.wire.events import decode_event
from tests.support.pools import metric, start_service, wait_for_messages


def test_heartbeats_describe_the_node(berth, bus, tmp_path):
    service = start_service(
        berth,
        *("agent", "--node", "gpu-07", "--address", "gpu-07.example", "--alloc-dir", tmp_path),
        *("--label", "gpu=a100, rack=r1", "--label", "spot=", "--taint", "spot=true:noexecute"),
        *("--taint", "new", "--capacity", "cpu=500m", "--capacity", "example.com/fpga=2"),
        *("--interval", "0.2", "--cpu-total-mhz", "9000"),
        bus=bus,
    )
    first, second, *_ = wait_for_messages(bus, "nodes", 2)
    assert decode_event(json.dumps(second).encode()).stats.alloc_dir.size > 0
    stats = second.pop("stats")
    assert second == {
        "type": "node.stats",
        "v": 1,
        "node": "gpu-07",
        "labels": {"gpu": "a100", "rack": "r1", "spot": ""},
        "taints": [
            {"key": "spot", "value": "true", "effect": "NoExecute"},
            {"key": "new", "effect": "NoSchedule"},
        ],
        "capacity": second["capacity"]
        | {"cpu": 0.5, "example.com/fpga": 2, "memory": stats["memory"]["total"]},
        "address": "gpu-07.example",
        "bootId": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "runsCommands": False,
        "version": __version__,
    }
    assert set(stats) == {
        *("timestamp", "uptime", "memory", "cpu", "cpuTicksConsumed", "cpuInfo"),
        *("disks", "allocDir", "devices"),
    }
    assert first["stats"]["cpu"] == []
    assert set(stats["cpu"][0]) == {"cpu", "user", "system", "idle", "totalPercent", "totalTicks"}
    assert stats["cpuInfo"]["totalTicks"] == 9000
    assert metric(service, "berth_agent_heartbeats_total", result="sent") >= 1
    assert service.stop() == 0


@pytest.fixture
def heartbeat_with_gpus(berth, embedded_bus, tmp_path):
    source = Path(__file__).with_name("nvml_driver.c")
    library = tmp_path / "libnvidia-ml.so.1"

    def first(*options, visible, flags=()):
        subprocess.run(["cc", "-shared", "-fPIC", *flags, "-o", library, source], check=True)
        env = {"LD_LIBRARY_PATH": tmp_path, "CUDA_VISIBLE_DEVICES": visible}
        berth.start("agent", "--interval", "0.1", *options, bus=embedded_bus, env=env)
        heartbeats = []
        while not (heartbeats and heartbeats[-1]["stats"].get("devices")):
            heartbeats = wait_for_messages(embedded_bus, "nodes", len(heartbeats) + 1)
        return heartbeats[-1]

    return first


@pytest.mark.parametrize(("visible", "count"), [("1, GPU-0", 2), ("", 0), ("0,-1,1", 1)])
def test_an_agent_that_runs_work_offers_only_the_gpus_that_it_may_use(
    heartbeat_with_gpus, visible, count
):
    capacity = heartbeat_with_gpus("--run", visible=visible)["capacity"]
    assert capacity.get("nvidia.com/gpu", 0) == count


def test_gpus_are_read_through_nvml(heartbeat_with_gpus):
    heartbeat = heartbeat_with_gpus(visible="0")
    assert heartbeat["capacity"]["nvidia.com/gpu"] == 4
    working, nameless = heartbeat["stats"]["devices"]
    assert (nameless["name"], list(nameless["instances"])) == ("unknown", ["index-2", "GPU-4"])
    assert (working["vendor"], working["type"], working["name"]) == ("nvidia", "gpu", "A100")
    assert working["instances"]["GPU-0"] == {
        "timestamp": heartbeat["stats"]["timestamp"],
        "summary": {"value": 1 << 30, "of": 80 << 30, "unit": "bytes"},
        "stats": {
            "utilization": {"value": 93, "unit": "%"},
            "memoryUtilization": {"value": 40, "unit": "%"},
            "power": {"value": 251.5, "unit": "W"},
            "temperature": {"value": 61, "unit": "C"},
            "eccErrors": {"value": 2},
            "fault": {"value": "it has had uncorrected memory errors since its last reset"},
        },
    }
    assert "summary" not in working["instances"]["GPU-1"]
    assert set(working["instances"]["GPU-1"]["stats"]) == {"power", "temperature"}
    assert nameless["instances"]["index-2"]["stats"] == {"error": {"value": "GPU is lost"}}
    assert heartbeat["faultyDevices"] == {"nvidia.com/gpu": [0, 2]}
    assert "deviceGroups" not in heartbeat


def test_memory_that_the_driver_reserves_is_not_in_use(heartbeat_with_gpus):
    heartbeat = heartbeat_with_gpus(visible="0", flags=["-DRESERVED_MIB=600"])
    cards = heartbeat["stats"]["devices"][0]["instances"]
    assert cards["GPU-0"]["summary"] == {"value": 424 << 20, "of": 80 << 30, "unit": "bytes"}
    assert "summary" not in cards["GPU-1"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--node a/b", "cannot have /, + or #"),
        (f"--node {'n' * 254}", "1 to 253"),
        ("--label gpu", "write it like gpu=a100"),
        ("--label gpu=a --label gpu=b", "keep one"),
        ("--taint spot:Never", "not one of NoSchedule"),
        ("--capacity memory=16GB", "memory: '16GB' is not an amount"),
        ("--interval 0", "0.05 to"),
        ("--interval nan", "0.05 to"),
        ("--health-check-timeout 5", "does nothing without --health-check"),
        ("--health-check=", "give a command"),
        ("--health-check true --health-check-interval 0", "0.05 to"),
        ("--device-group 3-0", "write it like 0-3"),
        ("--device-group 0-999999999", "under 1,024"),
        ("--device-group 0-3 --device-group 3,4", "number 3 is in two groups"),
        ("--enforce", "does nothing without --run"),
        ("--run --max-pids 100", "does nothing without --enforce"),
        ("--run --max-output 100", "write it like 100Mi"),
        ("--alloc-dir missing", "does not exist"),
        ("--mqtt 127.0.0.1:1883", "mqtt://HOST:PORT"),
        ("--mqtt mqtt://me:s3cret@127.0.0.1:port", "port is not valid"),
        ("--mqtt mqtt://me:1/s3cret@127.0.0.1", "percent-encoded"),
        ("--mqtt mqtt://:s3cret@127.0.0.1", "needs a user"),
        (f"--mqtt mqtt://127.0.0.1 --mqtt-ca {__file__}", "only used over TLS"),
        ("--mqtt-username me", "need --mqtt"),
    ],
)
def test_a_bad_option_is_explained(arguments, complaint):
    result = CliRunner().invoke(agent, arguments.split())
    assert result.exit_code == 2
    assert complaint in result.output
    assert "s3cret" not in result.output
