"""examples/three-systems: one queue's quota governs Kubernetes, Nomad and the agent at once."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.client.support import LivePool
from tests.integrations.nomad import NomadAgent
from tests.support.kubernetes import Kubelet
from tests.support.pools import wait_for_messages
from tests.support.processes import ROOT, wait_until

EXAMPLE = ROOT / "examples" / "three-systems"


def test_one_quota_governs_three_systems(kubernetes, berth, embedded_bus, tmp_path):
    pool, namespace = LivePool(berth, embedded_bus, tmp_path), kubernetes.namespace()

    def started(id, attempt=1):
        fields = {"type": "workload.started", "id": id, "attempt": attempt}
        wait_until(lambda: [r for r in pool.events("reports") if fields.items() <= r.items()], 120)

    def on_nomad():
        return [each["ClientStatus"] for each in nomad.call("GET", "allocations")]

    with NomadAgent.running() as nomad, Kubelet(namespace) as kubelet, ExitStack() as stack:
        stack.callback(namespace.clear)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        given = nomad.environment | {"KUBECONFIG": kubernetes.kubeconfig, "PATH": path}
        env = berth.environment(pool.bus, given)
        options = "--driver", "raw_exec", "--mhz-per-cpu", 1000
        stack.callback(berth.spawn([EXAMPLE / "serve.sh", *options], env=env).stop, 60)
        namespace.create(yaml.safe_load((EXAMPLE / "job.yaml").read_text()))
        wait_until(lambda: kubelet.running("on-kubernetes"), 120)
        job = wait_for_messages(pool.bus, "decisions", name="on-kubernetes")[0]
        assert "nodeSelector" not in kubelet.running("on-kubernetes")[0]["spec"]

        # Every node has room, but the queue has none for the third.
        for node in ("nomad", "agent"):
            wait_for_messages(pool.bus, "nodes", node=node)
        assert berth.spawn([EXAMPLE / "submit.sh"], env=env).wait(120) == 0
        started("on-nomad")
        assert on_nomad() == ["running"] and pool.story("on-agent") == ["queued"]
        assert "quota" in pool.run("why", "on-agent").stdout

        namespace.finish("on-kubernetes")
        started("on-agent")
        assert pool.story(job["id"])[-1] == "finished 1"

        # Work on one system preempts work on the others, which resumes afterwards.
        urgent = "--id", "urgent", "--cpu", 4, "--priority", 9, "--wait"
        pool.run("submit", *urgent, "--", "true")
        started("on-nomad", 2), started("on-agent", 2)
        assert sorted(on_nomad()) == ["complete", "running"]
