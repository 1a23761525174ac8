"""What `scripts/kafka` says when it cannot start. Every other Kafka test shows that it can."""

import os
import shutil
import socket
import subprocess

import pytest

from tests.support.processes import ROOT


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
