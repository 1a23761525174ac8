"""The config, the pod set and the flags of the page on topology ask for the same thing."""

import json
import re

from tests.engine.harness import stats
from tests.support.pages import blocks, open_shell
from tests.support.pools import start_service
from tests.support.processes import ROOT

PAGE = "topology.md"


def test_the_pages_gang_is_placed_in_slices_by_message_and_by_flags(berth, embedded_bus, tmp_path):
    (tmp_path / "pool.yaml").write_text(blocks(PAGE, "yaml")[0])
    labels = [{"block": f"b{n // 32}", "rack": f"r{n // 8}"} for n in range(64)]
    events = [stats(f"n{n:02}", gpu=8, labels=each) for n, each in enumerate(labels)]
    pods = json.loads(blocks(PAGE, "json")[0])
    pods["topology"]["preferredWaitSeconds"] = 0
    events.append({"type": "workload.submitted", "id": "sent", "queue": "lab", "podSets": [pods]})
    (tmp_path / "events.jsonl").write_text("".join(json.dumps(each) + "\n" for each in events))
    flags = re.findall(r"\| `(--\w+ [^`@]+)` \|", (ROOT / "docs" / PAGE).read_text())
    assert len(flags) == 3

    start_service(berth, "scheduler", "--config", "pool.yaml", bus=embedded_bus, cwd=tmp_path)
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        shell.run("berth publish events.jsonl")
        shell.run_until("berth why sent", "sent is admitted")
        shell.run(f"berth submit -q lab --id typed --count 64 --gpu 4 {' '.join(flags)}")
        shell.run("berth submit -q lab --id late --count 2 --gpu 4 --prefer rack@5m")
        decisions = shell.run("berth watch --no-follow --json")
    found = [json.loads(line) for line in decisions.splitlines() if "workload.admitted" in line]
    domains = {
        d["id"]: (d["podSets"][0]["topologyLevel"], d["podSets"][0]["topologyPath"]) for d in found
    }
    assert domains == {"sent": ("block", ["b0"]), "typed": ("block", ["b1"])}
