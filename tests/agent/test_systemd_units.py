"""The units in deploy/systemd, as far as they can be checked with no systemd running."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.processes import ROOT

UNITS = ROOT / "deploy/systemd"
INSTALLED = "/opt/berth/bin/berth"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="It needs systemd's tools.")
def test_systemd_finds_nothing_wrong(tmp_path):
    here = str(Path(sys.executable).with_name("berth"))
    for unit in UNITS.iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace(INSTALLED, here))
    verify = ["systemd-analyze", "verify", *tmp_path.iterdir()]
    result = subprocess.run(verify, capture_output=True, text=True)
    assert result.returncode == 0 and "berth" not in result.stderr, result.stderr


@pytest.mark.parametrize("service", ["scheduler", "recorder", "bridge", "agent", "server", "up"])
def test_each_command_takes_its_units_options(service, monkeypatch):
    monkeypatch.setenv("BERTH_MQTT", "mqtt://127.0.0.1")  # As the bridge's own file would.
    text = (UNITS / f"berth-{service}.service").read_text().replace("\\\n", "")
    program, name, *options, rest = re.search("^ExecStart=(.*)", text, re.MULTILINE)[1].split()
    assert (program, name, rest) == (INSTALLED, service, "$OPTIONS")
    getattr(import_module(f"berth.cli.commands.{name}"), name).make_context(name, options)
