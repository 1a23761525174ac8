"""The compose file's own commands, on real Kafka and Mosquitto and scraped by real Prometheus.

The tests are few and long, since the stack takes a while to start.
"""

import json
import re
import subprocess
from collections import Counter
from itertools import count
from urllib.parse import urlencode

import pytest
import yaml

from berth.log import Bus
from tests.deploy.stack import Stack
from tests.support.pages import blocks, open_shell
from tests.support.pools import fetch, read_topic, wait_for_messages, write_topics
from tests.support.processes import ROOT, wait_until

SCRAPED = ("scheduler", "recorder", "server", "bridge", "agent")
VARIABLES = {"$pool": "berth", "$queue": ".*", "$resource": "cpu", "$__rate_interval": "5m"}


@pytest.fixture
def stack(tmp_path):
    stack = Stack(tmp_path)
    yield stack
    stack.down()


def test_the_stack_schedules_and_its_monitoring_sees_it(stack, berth):
    stack.up("mosquitto", "kafka", "prometheus")
    stack.up(*SCRAPED)
    bus = Bus(f"kafka://{stack.published(9092)}")

    berth.run("submit", "--id", "first", "--cpu", "1", "--memory", "1Gi", "--gpu", "1", bus=bus)
    wait_for_messages(bus, "decisions", type="workload.admitted", id="first")
    wait_for_messages(bus, "nodes", node="compose")
    for port in 8080, 8470:
        assert "<html" in fetch(f"http://{stack.published(port)}/")
        assert '"first"' in fetch(f"http://{stack.published(port)}/api/workloads?state=admitted")
    token = berth.run("token", "create", "ada", bus=bus).stdout
    through = {"BERTH_SERVER": f"http://{stack.published(8470)}", "BERTH_TOKEN": token}
    assert "first is admitted" in berth.run("why", "first", env=through).stdout

    def query(expression):
        url = f"http://{stack.published(9090)}/api/v1/query?{urlencode({'query': expression})}"
        answer = fetch(url)
        assert answer, f"Prometheus refused {expression}"
        return json.loads(answer)["data"]["result"]

    wait_until(lambda: len(query("up == 1")) == len(SCRAPED), what="a scrape of every service")
    assert query("berth_leader == 1")
    load_until_the_dashboard_is_full(bus, query)
    check_that_queries_name_real_series(query)
    check_counters_against_decisions(bus, query)
    for name in SCRAPED:
        metrics = fetch(f"http://{stack.address(name, 8080)}/metrics")
        subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)

    for name in SCRAPED:
        assert stack.stop(name) == 0
        assert not stack.is_healthy(name)


@pytest.mark.slow
def test_a_command_waits_for_the_hosts_agent_and_never_goes_to_the_stacks(stack, berth, tmp_path):
    stack.up("mosquitto", "kafka")
    stack.up("scheduler", "agent")
    bus = Bus(f"kafka://{stack.published(9092)}")
    wait_for_messages(bus, "nodes", node="compose", runsCommands=False)
    first, block, _ = blocks("deploy.md", "sh")
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")

    with open_shell(berth, tmp_path, bus) as shell:
        assert "nvidia.com/gpu 1/8" in shell.run(first.partition(":9092\n")[2])
        shell.run(block.splitlines()[0])
        shell.run("berth submit --id early -- true")
        shell.run_until("berth why early", "run commands")
        assert "hello from the host" in shell.run(block)
        wait_for_messages(bus, "decisions", id="early", outcome="Succeeded")
    admitted = wait_for_messages(bus, "decisions", 3, type="workload.admitted")
    assert not [each for each in admitted if "compose" in each["podSets"][0].get("nodes", ())]


def dashboard_queries():
    text = (ROOT / "deploy/grafana/dashboards/berth.json").read_text()
    for variable, value in VARIABLES.items():
        text = text.replace(variable, value)
    dashboard = json.loads(text)
    panels = [
        target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())
    ]
    variables = [
        re.sub(r"label_values\((.*), (\w+)\)", r"count by (\2) (\1)", variable["query"])
        for variable in dashboard["templating"]["list"]
        if variable["type"] == "query"
    ]
    return panels + variables


def load_until_the_dashboard_is_full(bus, query):
    """Work that runs, preempts, waits, is rejected and is invalid, until every panel has data."""
    capacity = {"cpu": 2, "memory": "1Gi"}
    quota = {"flavor": "default", "nominal": capacity}
    queue = {"quotas": [quota], "preemption": {"withinQueue": "LowerPriority"}, "leaseSeconds": 60}
    queue |= {"budget": {"hours": {"cpu": 1000}}, "defaultRuntimeSeconds": 3600}
    config = {"queues": {"default": queue}, "settings": {"placement": "Pack"}}
    write_topics(
        bus,
        config=[("", {"type": "config.applied", "config": config})],
        nodes=[("n", {"type": "node.stats", "node": "n", "capacity": capacity, "static": True})],
        reports=[("", {"type": "workload.completed", "id": "first", "attempt": 1})],
    )
    wait_for_messages(bus, "decisions", 2, type="config.accepted")

    def submit(id, cpu=2, **fields):
        event = {"type": "workload.submitted", "id": id, "queue": "default"}
        write_topics(bus, workloads=[(id, event | {"requests": {"cpu": cpu}} | fields)])

    def report(id, after, *kinds, attempt=1):
        wait_for_messages(bus, "decisions", type=f"workload.{after}", id=id, attempt=attempt)
        events = [{"type": f"workload.{kind}", "id": id, "attempt": attempt} for kind in kinds]
        write_topics(bus, reports=[(id, event) for event in events])

    submit("too-large", cpu=99, priority=-1)
    submit("stays", requests={"memory": "1Mi"}, priority=9)
    laps, empty = count(), dashboard_queries()

    def full_after_another_lap():
        lap = next(laps)
        submit(f"lost-{lap}", queue="no-such-queue")
        submit(f"invalid-{lap}", cpu="plenty")
        submit(f"low-{lap}")
        report(f"low-{lap}", "admitted", "started")
        submit(f"high-{lap}", priority=1)
        report(f"low-{lap}", "evicted", "stopped")
        report(f"high-{lap}", "admitted", "started", "completed")
        report(f"low-{lap}", "admitted", "completed", attempt=2)
        wait_for_messages(bus, "decisions", type="workload.finished", id=f"low-{lap}")
        empty[:] = [q for q in empty if {found["value"][1] for found in query(q)} <= {"NaN"}]
        return not empty

    wait_until(full_after_another_lap, 120, what=empty)


def check_that_queries_name_real_series(query):
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    alerts = [rule["expr"] for group in rules["groups"] for rule in group["rules"]]
    for expression in alerts + dashboard_queries():
        query(expression)
        labels = {"le"}
        for selector in re.findall(r"\b(?:berth_\w+|process_\w+|up)\b(?:{[^}]*})?", expression):
            series = query(selector)
            assert series, f"nothing matches {selector}"
            labels.update(*(one["metric"] for one in series))
        for names in re.findall(r"\b(?:by|on) \(([^)]*)\)", expression):
            assert set(names.split(", ")) <= labels, expression


def check_counters_against_decisions(bus, query):
    decided = Counter(decision["type"] for decision in read_topic(bus, "decisions"))
    for kind in ("admitted", "evicted", "finished", "rejected"):
        equal = f"sum(berth_{kind}_workloads_total) == {decided[f'workload.{kind}']}"
        wait_until(lambda equal=equal: query(equal), what=equal)
