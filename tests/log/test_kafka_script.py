"""What `scripts/kafka` says when it cannot start, and a whole cluster from one command."""

import os
import shutil
import socket
import subprocess

import psutil
import pytest

from berth.log import Bus
from tests.support.kafka import JVM_OPTIONS, lasting_ports
from tests.support.processes import ROOT, wait_until


def refusal(*arguments, env=None):
    command = [ROOT / "scripts/kafka", *map(str, arguments)]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize(("tools", "missing"), [([], "Java 17"), (["java"], "Maven")])
def test_a_missing_tool_is_named_with_the_command_that_installs_it(tmp_path, tools, missing):
    for tool in ["bash", "sed", "uname", *tools]:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    env = os.environ | {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    message = refusal("--dir", tmp_path / "data", env=env)
    assert f"needs {missing}" in message
    assert "Install it with: " in message


def test_a_port_in_use_is_refused_before_anything_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as held:
        assert "is in use" in refusal("--port", held.getsockname()[1], "--dir", tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--brokers 0", "--brokers must be 1 to 9"),
        ("--brokers 3 --node 4", "--node must be 1 to 3"),
        ("--brokers 3 --port 65535", "--port must be 1 to 65535"),
        ("--brokers 3 --port 20001,20002", "one for each of --brokers"),
    ],
)
def test_a_cluster_that_cannot_be_is_refused(tmp_path, arguments, problem):
    assert problem in refusal(*arguments.split(), "--dir", tmp_path)


@pytest.mark.slow
@pytest.mark.kafka
def test_one_command_starts_three_brokers_and_ends_them(berth, tmp_path):
    ports = lasting_ports(3)
    options = ["--brokers", 3, "--port", ",".join(map(str, ports)), "--dir", tmp_path]
    env = os.environ | {"KAFKA_JVM_OPTS": JVM_OPTIONS}
    script = berth.spawn([ROOT / "scripts/kafka", *options], env=env)

    def listens(node):
        assert script.poll() is None, script.output()
        file = tmp_path / f"{node}/pid"
        if file.exists() and (pid := file.read_text()):
            broker = psutil.Process(int(pid))
            return ports[node - 1] in (c.laddr.port for c in broker.net_connections()) and broker
        return None

    brokers = [wait_until(lambda n=node: listens(n), 240) for node in (1, 2, 3)]
    address = "kafka://" + ",".join(f"127.0.0.1:{port}" for port in ports)
    assert f"--bus {address}" in script.output()
    assert berth.run("init", bus=Bus(address)).stderr == ""
    script.stop()
    assert psutil.wait_procs(brokers, 60)[1] == []
