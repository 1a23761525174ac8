"""The guide to Kubernetes and Nomad, followed on real ones."""

import pytest
import yaml

from tests.integrations.nomad import NomadAgent
from tests.support.kubernetes import Kubelet
from tests.support.pages import blocks, open_shell
from tests.support.processes import ROOT

PAGE = "guides/clusters.md"


@pytest.fixture
def shell(berth, tmp_path):
    for name in "examples", "deploy":
        (tmp_path / name).symlink_to(ROOT / name)
    with open_shell(berth, tmp_path) as shell:
        yield shell


def test_the_second_job_waits_for_the_first(kubernetes, shell):
    pool, executor, _, look, *_ = blocks(PAGE, "sh")
    namespace = kubernetes.namespace("default")
    assert "Warning" not in shell.run(pool)
    shell.run(f"export KUBECONFIG={kubernetes.kubeconfig}\n{executor}")
    first, second = yaml.safe_load_all((ROOT / "examples/kueue/jobs.yaml").read_text())
    try:
        with Kubelet(namespace):
            namespace.create(first)
            shell.run_until(look, "research running")
            namespace.create(second)
            shell.run_until(look, "k8s.default.second.", "InsufficientQuota")
            namespace.finish("first")
            shell.run_until("berth workloads --state running", "k8s.default.second.")
    finally:
        namespace.clear()


def test_a_command_runs_on_nomad(shell):
    (block,) = [text for text in blocks(PAGE, "sh") if "nomad.db" in text]
    with NomadAgent.running() as nomad:
        shell.run(block.replace("http://127.0.0.1:4646", nomad.url))
        assert [each["ClientStatus"] for each in nomad.call("GET", "allocations")] == ["complete"]
