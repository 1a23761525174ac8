"""The commands on real pools."""

import json
import subprocess

import pytest

from berth.log import Bus
from tests.config.pool import Pool, node, scheduled_pool, submit
from tests.support.processes import wait_until

CONFIG = """
flavors: {a100: {nodeLabels: {gpu: a100}}}
queues:
  vision:
    aliases: [eyes]
    quotas: [{flavor: a100, nominal: {gpu: 16, memory: 64Gi}}]
    preemption: {withinQueue: LowerPriority}
  speech:
    quotas: [{flavor: a100, nominal: {gpu: 4}}]
settings: {placement: Pack, evictionGraceSeconds: 0}
"""
HOSTILE = "\x1b[2J\x07\u202e\nx"


@pytest.fixture
def idle(embedded_bus, tmp_path):
    """A pool with no scheduler."""
    return Pool(embedded_bus, tmp_path)


@pytest.fixture
def live(berth, idle):
    berth.start("scheduler", bus=idle.bus)
    return idle


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A pool in which work runs, waits, and has been evicted and rejected. Tests only read it."""
    with scheduled_pool(tmp_path_factory) as pool:
        pool.apply(CONFIG)
        pool.publish(
            node("n1"),
            node("n2", taints=[{"key": "spot", "effect": "NoSchedule"}]),
            submit("sweep", gpus=8, user="ada"),
        )
        pool.wait_for("admitted", "sweep")
        pool.publish(submit("train", gpus=8, priority=9), submit("vast", "speech", 5))
        pool.publish(submit("stray", "nowhere"))
        pool.wait_for("rejected", "stray")
        wait_until(lambda: "ExceedsMaxQuota" in pool.run("rounds", "--json").stdout)
    return pool


def test_a_config_is_applied_compared_changed_and_read_back(berth, bus, tmp_path):
    pool = Pool(bus, tmp_path)
    berth.start("scheduler", bus=bus)
    assert pool.apply(CONFIG).stdout == "Revision 1 is in force, with 2 queues.\n"

    larger = CONFIG.replace("gpu: 4", "gpu: 6")
    change = "~ queues.speech.quotas.a100.nominal.gpu: 4 -> 6\n"
    assert pool.run("config", "diff", pool.file(larger)).stdout == change
    assert pool.invoke("config", "diff", pool.file(larger), "--exit-code").exit_code == 1
    assert pool.apply(larger, "--if-revision", 1).stdout.endswith(change)
    assert "rejected" in pool.failure("apply", pool.file(CONFIG), "--if-revision", 1)

    assert "No change from revision 2" in pool.apply(pool.run("config", "get").stdout).stdout
    first = pool.run("config", "get", "--revision", 1, "--json").stdout
    assert pool.json("config", "diff", pool.file(first)) == [
        {"path": ["queues", "speech", "quotas", "a100", "nominal", "gpu"], "old": 6, "new": 4}
    ]
    assert "the latest is 3" in pool.failure("config", "get", "--revision", 4)

    watched = pool.run("watch", "--from-seq", 2, "--no-follow", "--json").stdout_bytes
    assert watched.splitlines() == [record.value for record in pool.records("decisions")[1:]]


def test_an_early_revision_and_rejection_are_found_behind_many_decisions(live):
    live.apply(CONFIG)
    live.publish(submit("stray", "nowhere"), *(submit(f"w{n}") for n in range(3000)))
    wait_until(lambda: len(live.json("workloads")) == 3000)
    result = live.apply("queues: {other: }\nsettings: {placement: Pack}")
    assert "the removed queue vision still has 3,000 workloads" in result.stderr
    assert "vision" in live.run("config", "get", "--revision", 1).stdout
    assert live.json("why", "stray")[0]["reason"] == "UnknownQueue"


def test_renaming_a_flavor_in_use_earns_a_warning(live):
    live.apply(CONFIG)
    renamed = live.file(CONFIG.replace("flavor: a100", "flavor: new").replace("{a100:", "{new:"))
    assert live.run("apply", "--dry-run", renamed).stderr == ""
    live.publish(node("n1"), submit("train", gpus=8))
    live.wait_for("admitted", "train")
    for options in ["--dry-run"], ["--timeout", 60]:
        (warning,) = live.run("apply", renamed, *options).stderr.splitlines()
        assert "vision no longer lists the flavor a100, of which its work holds gpu 8" in warning


def test_with_no_scheduler_a_config_is_published_and_takes_effect_later(berth, idle):
    assert "takes effect when one starts" in idle.run("apply", idle.file(CONFIG)).stderr
    assert "takes effect" in idle.failure("apply", idle.file(CONFIG), "--timeout", 0.1)
    stale = idle.failure("apply", idle.file(CONFIG), "--timeout", 0.1, "--if-revision", 7)
    assert "Expect it to be rejected" in stale
    idle.run("apply", idle.file(CONFIG), "--no-wait")
    berth.start("scheduler", bus=idle.bus)
    assert idle.apply(CONFIG).stdout.startswith("Revision 4 is in force")


def test_a_dry_run_needs_no_pool_and_prints_what_apply_takes(berth, tmp_path):
    bus = Bus(str(tmp_path / "log.db"))
    printed = berth.run("apply", "--dry-run", "-", input=CONFIG.encode("utf-16"), bus=bus).stdout
    assert json.loads(printed)["type"] == "config.applied"
    assert berth.run("apply", "--dry-run", "-", input=printed, bus=bus).stdout == printed
    assert not list(tmp_path.iterdir())


def test_an_invalid_config_is_not_published(berth, idle):
    text = 'queues: {"a\\e[2J\\nb": {wieght: 1, class: []}}'
    result = berth.run("apply", "-", input=text, bus=idle.bus, check=False)
    assert result.returncode == 1
    *problems, last = result.stderr.splitlines()
    assert (len(problems), last) == (2, "Nothing was applied.")
    assert all(map(str.isprintable, problems))
    assert idle.records("config") == []


def test_publish_sends_each_line_as_written_to_its_topic(berth, bus, tmp_path):
    sent = {
        "workloads.team": ("team/a", '{"type":"workload.cancelled",  "id": "team/a", "new": 1.10}'),
        "reports": ("b", '{"type": "workload.started", "id": "b", "attempt": 1, "node": "n"}'),
        "nodes": ("n", json.dumps(node("n"))),
        "config": ("n", '{"type": "node.removed", "node": "n"}'),
    }
    text = "\n".join(["{oops", '{"type": "tick"}', *(line for _, line in sent.values())])
    result = berth.run("publish", "-", "--tenant", "team", input=text, bus=bus, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("standard input:1: not valid JSON")
    assert result.stdout.startswith("Published 4 events")
    for topic, expected in sent.items():
        (record,) = Pool(bus, tmp_path).records(topic)
        assert (record.key.decode(), record.value.decode()) == expected


def test_publish_and_watch_work_on_streams_that_do_not_end(berth, live):
    live.apply(CONFIG)
    watcher = berth.start("watch", "--from-start", bus=live.bus)
    publisher = berth.start("publish", "-", bus=live.bus, stdin=subprocess.PIPE)
    with publisher.stdin:
        publisher.stdin.write(json.dumps(submit("first")).encode() + b"\n")
        publisher.stdin.flush()
        watcher.wait_for("first in vision")


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("queues", "berth apply"),
        ("workloads", "berth apply"),
        ("nodes", "berth agent"),
        ("rounds", "no recent round"),
        ("watch --no-follow", "no decisions yet"),
    ],
)
def test_an_empty_pool_says_what_it_lacks(idle, command, text):
    for options in ((), ("--json",)):
        result = idle.run(*command.split(), *options)
        assert (result.stdout, text in result.stderr) == ("", True)


def test_queues_show_usage_against_quota(busy):
    speech, vision = busy.run("queues").stdout.splitlines()[1:]
    assert "ExceedsMaxQuota 1" in speech
    assert "gpu 8/16, memory 0/64Gi" in vision
    (status,) = busy.json("queues", "eyes")
    assert (status["type"], status["usage"]["a100"]["gpu"]) == ("queue.status", 8)
    rows = [line.split() for line in busy.run("queues", "vision").stdout.splitlines()]
    assert ["vision", "a100", "gpu", "16", "8", "0", "0", "8"] in rows
    assert "Did you mean vision?" in busy.failure("queues", "vison")


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("", ["train", "vast", "sweep"]),
        ("--queue eyes", ["train", "sweep"]),
        ("--state waiting --limit 1", ["vast"]),
        ("--reason NoNodeFits", ["sweep"]),
        ("--user ada", ["sweep"]),
        ("--node n1", ["train"]),
        ("--class other", []),
    ],
)
def test_workloads_can_be_filtered(busy, options, ids):
    assert busy.ids("workloads", *options.split()) == ids
    table = busy.run("workloads", *options.split()).stdout.splitlines()
    assert [line.split()[0] for line in table[1:]] == ids


def test_nodes_show_what_they_hold(busy):
    assert "gpu 8/8, memory 0/62.8Gi" in busy.run("nodes").stdout
    assert "spot:NoSchedule" in busy.run("nodes", "n2").stdout
    assert [status["workloads"] for status in busy.json("nodes", "--label", "gpu")] == [
        ["train"],
        [],
    ]
    assert busy.json("nodes", "--label", "gpu=h100") == []


def test_why_gives_the_answer_then_the_evidence(busy):
    text = busy.run("why", "sweep").stdout
    assert text.startswith("sweep is waiting")
    for fact in ("1st of 1 in line", "1  has the taint spot", "too little gpu free", "train"):
        assert fact in text
    assert busy.json("why", "vast")[0]["reason"] == "ExceedsMaxQuota"
    assert "Runs on n1" in busy.run("why", "train").stdout
    assert "UnknownQueue" in busy.run("why", "stray").stdout
    assert "Did you mean sweep?" in busy.failure("why", "swe")
    assert "`berth workloads` lists" in busy.failure("why", "other")


def test_rounds_come_in_three_levels_of_detail(busy):
    brief, by_queue, full = (busy.run("rounds", *v).stdout for v in ((), ("-v",), ("-vv",)))
    assert "the latest that evicted" in brief
    assert "Queue vision" not in brief
    assert "1 for InQueuePreemption" in by_queue
    assert "such as vast" not in by_queue
    assert "1 by ExceedsMaxQuota, such as vast" in full
    (report,) = busy.json("rounds", "--queue", "speech", "--last", 1)
    assert [part["queue"] for part in report["queues"]] == ["speech"]


def test_watch_can_be_filtered(busy):
    assert busy.ids("watch", "--no-follow", "--queue", "speech") == ["vast"]
    lines = busy.run("watch", "--no-follow", "--id", "sweep").stdout.splitlines()
    kinds = ["queued", "admitted", "evicted", "requeued"]
    assert all(kind in line for kind, line in zip(kinds, lines, strict=True))


def test_a_node_is_cordoned_drained_reopened_and_removed(live, patient):
    def becomes(*states):
        wait_until(lambda: tuple(status["state"] for status in live.json("nodes")) == states)

    live.apply(CONFIG)
    live.publish(node("gpu-1"), submit("a"))
    live.wait_for("admitted", "a")
    assert "1 workload may finish" in live.run("cordon", "gpu-1").stdout
    becomes("cordoned")
    assert live.ids("workloads", "--node", "gpu-1") == ["a"]
    live.run("cordon", "gpu-1", "--drain")
    live.wait_for("evicted", "a")
    live.run("cordon", "gpu-1", "--undo")
    becomes("ready")
    assert "Did you mean gpu-1?" in live.run("cordon", "gpu1", "--remove").stderr
    live.run("cordon", "gpu-1", "--remove")
    becomes()
    for wrong in (["a/b"], ["gpu-1", "--drain", "--undo"]):
        assert live.invoke("cordon", *wrong).exit_code == 2


def test_terminal_escapes_in_names_stay_plain_text(live):
    quotas = [{"flavor": HOSTILE, "nominal": {"gpu": 1, HOSTILE: 1}}]
    config = {"queues": {HOSTILE: {"cohort": HOSTILE, "quotas": quotas}}}
    live.apply(CONFIG)
    outputs = [live.apply(json.dumps(config | {"settings": {"placement": "Pack"}})).output]
    live.publish(node(HOSTILE, labels={HOSTILE: HOSTILE}), submit(HOSTILE, HOSTILE))
    live.wait_for("admitted", HOSTILE)
    wait_until(lambda: any(report.get("admitted") for report in live.json("rounds")))
    commands = [
        "queues -v",
        "workloads",
        "nodes -v",
        "watch --no-follow",
        "rounds -vv",
        "config get",
    ]
    outputs += [live.run(*command.split()).output for command in commands]
    outputs += [live.run(command, HOSTILE).output for command in ("why", "cordon")]
    for output in outputs:
        assert "[2J" in output
        assert "\nx" not in output
        assert output.replace("\n", "").isprintable()
