"""What `berth executor kubernetes` says before it has reached any cluster."""

import sys

import pytest
from click.testing import CliRunner

from berth.cli.commands.executor import executor
from berth.model.errors import BerthError


def test_without_the_extra_it_says_what_to_install(monkeypatch, embedded_bus):
    monkeypatch.setitem(sys.modules, "kubernetes_asyncio", None)
    with pytest.raises(BerthError, match=r"install berth-scheduler\[kubernetes\]"):
        arguments = ["kubernetes", "--bus", embedded_bus.address]
        CliRunner().invoke(executor, arguments, catch_exceptions=False)


def test_a_cluster_is_one_node_or_its_own_nodes():
    arguments = "kubernetes --mirror-nodes --node east --capacity cpu=8"
    result = CliRunner().invoke(executor, arguments.split())
    assert result.exit_code == 2 and "takes the place of --node" in result.output


def test_a_broken_kubeconfig_is_named_but_not_quoted(berth, embedded_bus, tmp_path):
    path = tmp_path / "kubeconfig"
    path.write_text("users: [{token: hunter2")
    result = berth.run(
        "executor", "kubernetes", "--kubeconfig", path, bus=embedded_bus, check=False
    )
    assert result.returncode == 1 and f"{path}: it is not a kubeconfig" in result.stderr
    assert "hunter2" not in result.stderr and "Traceback" not in result.stderr
