"""The slips that people make at the command line get an answer that names the slip."""

import json
import signal
import subprocess
import sys

import pytest

from berth.log import Bus
from tests.config.pool import Pool, node, scheduled_pool, submit
from tests.support.pools import wait_for_messages

CONFIG = """
queues:
  vision:
    {cohort: company, aliases: [eyes, default/jobs], quotas: [{flavor: any, nominal: {gpu: 16}}]}
  speech: {cohort: company, quotas: [{flavor: any, nominal: {gpu: 0}}]}
  open: {}
settings: {placement: Pack, evictionGraceSeconds: 0}
"""


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with scheduled_pool(tmp_path_factory) as pool:
        pool.apply(CONFIG)
        pool.publish(
            node("gpu-10"),
            node("gpu-9"),
            *(submit(f"sweep-{index}") for index in (10, 9)),
            submit("free", "open"),
            submit("k8s.lab.tune.1f2e", "speech", gpus=99),
            submit("gone", gpus=99),
            {"type": "workload.cancelled", "id": "gone"},
            submit("refused", "nowhere"),
        )
        for kind, name in ("admitted", "free"), ("finished", "gone"), ("rejected", "refused"):
            pool.wait_for(kind, name)
        yield pool


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ("que", 2, "Did you mean `berth queues`?"),
        ("drain gpu-9", 2, "Did you mean `berth cordon --drain`?"),
        ("help", 2, "Did you mean `berth --help`?"),
        ("why swep-10", 1, "Did you mean sweep-10?"),
        ("why sweep", 1, "Did you mean sweep-9, sweep-10?"),
        ("why lab/tune", 1, "Did you mean k8s.lab.tune.1f2e?"),
        ("why vision", 1, "`berth workloads --queue vision`"),
        ("rounds -q visoin", 1, "Did you mean vision?"),
        ("rounds -q eyes", 0, "Queue vision"),
        ("workloads -q jobs", 0, "sweep-9"),
        ("cancel --dry-run -q jobs", 0, "sweep-9"),
        ("watch --no-follow -q jobs", 0, "sweep-9 in vision"),
        ("cancel -q visoin", 1, "Did you mean vision?"),
        ("workloads -q visoin", 1, "Did you mean vision?"),
        ("workloads --node gpu9", 1, "Did you mean gpu-9?"),
        ("watch --no-follow -q open", 0, "free in open"),
        ("queues --cohort compny", 0, "Did you mean company?"),
        ("cancel --dry-run sweep", 0, "Did you mean sweep-9, sweep-10?"),
        ("cancel gone", 0, "gone has finished already"),
        ("cancel fre", 0, "Did you mean free?"),
        ("reprioritize fre 5", 1, "Did you mean free?"),
        ("publish pool.yaml", 1, "use `berth apply`"),
        ("logs --follow gone", 1, "gone never started"),
        ("logs --follow refused", 1, "refused never started"),
        ("submit -q visoin --id a", 1, "a was rejected: there is no queue or alias 'visoin'"),
        ("submit -q visoin --id a --array 1-2", 1, "a-1, a-2 were rejected"),
        ("submit -q vision --id sweep-9", 1, "sweep-9 is the id of another workload"),
        ("submit -q vision --id gone --wait", 1, "another workload that has lately finished"),
        ("retry free", 1, "free has not finished"),
        ("retry refused", 1, "refused was rejected"),
        ("retry fre", 1, "no decision about fre"),
        ("wait fre --timeout 0.5", 1, "The work goes on"),
        ("submit -q speech --memory 16", 0, "Did you mean 16Gi"),
    ],
)
def test_a_slip_is_named(pool, patient, command, status, text):
    result = pool.invoke(*command.split())
    assert result.exit_code == status
    assert text in f"{result.output}{result.exception}"


def test_a_command_with_no_slip_warns_of_nothing(pool, patient):
    for command in "submit -q speech --request gpu=1 --id ok", "reprioritize ok 1", "cancel ok":
        result = pool.run(*command.split())
        assert (result.stdout, result.stderr) == ("ok\n", "")


def test_names_are_listed_in_the_order_of_their_numbers(pool):
    assert [status["node"] for status in pool.json("nodes")] == ["gpu-9", "gpu-10"]
    assert pool.ids("workloads", "-q", "vision") == ["sweep-9", "sweep-10"]


def test_a_queue_s_rounds_do_not_count_other_queues_work(pool):
    assert pool.run("rounds", "-q", "open").stdout.count("Admitted") == 1


def test_a_queue_without_quotas_does_not_look_over_its_quota(pool):
    assert pool.run("queues", "open").stdout.splitlines()[1].split()[-3:] == ["gpu", "1", "-"]


def test_commands_say_when_no_scheduler_runs(berth, bus, tmp_path, monkeypatch):
    monkeypatch.setattr("berth.client.queries.bus._OVERDUE_MILLIS", 0)
    monkeypatch.setattr("berth.client.producing.requests.PATIENCE_SECONDS", 0.1)
    pool = Pool(bus, tmp_path)
    assert "has decided nothing so far" in pool.run("submit", "-q", "speech").stderr

    scheduler = berth.start("scheduler", bus=bus)
    pool.apply(CONFIG)
    pool.publish(submit("read"))
    pool.wait_for("queued", "read")
    scheduler.stop()
    assert pool.run("queues").stderr == ""

    unanswered = pool.run("submit", "-q", "speech", "--id", "late", "--json")
    assert json.loads(unanswered.stdout)["id"] == "late"
    assert "no scheduler of the pool" in unanswered.stderr
    for command in "cancel late", "reprioritize late 1", "hold late", "release late", "cordon x":
        assert "no scheduler of the pool" in pool.run(*command.split()).stderr
    for command in "queues", "workloads", "nodes", "why read", "config get":
        assert "input that no scheduler has read" in pool.run(*command.split()).stderr


@pytest.mark.parametrize(
    "command",
    [
        *("queues", "shares", "workloads", "nodes", "why a", "config get", "rounds", "report"),
        *("report --by user", "replay", "watch --no-follow", "logs a", "wait a", "retry a"),
        *("cancel --dry-run a", "cancel --mine", "token list"),
    ],
)
def test_looking_at_a_misspelt_bus_creates_nothing(tmp_path, command):
    pool = Pool(Bus(str(tmp_path / "stat" / "log.db")), tmp_path)
    assert f"There is no log at {pool.bus.address}" in pool.failure(*command.split())
    assert not list(tmp_path.iterdir())


def test_watch_waits_for_a_log_that_is_yet_to_be_made(berth, tmp_path):
    pool = Pool(Bus(str(tmp_path / "log.db")), tmp_path)
    watch = berth.start("watch", bus=pool.bus)
    watch.wait_for("There is no log at")
    assert not (tmp_path / "log.db").exists()
    berth.start("scheduler", bus=pool.bus)
    pool.apply(CONFIG)
    watch.wait_for("revision 1")


def heed_ctrl_c():
    """A test run in the background passes on an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_ends_a_publish_that_waits_for_input(berth, embedded_bus):
    options = {"bus": embedded_bus, "stdin": subprocess.PIPE, "preexec_fn": heed_ctrl_c}
    publish = berth.start("publish", "-", **options)
    with publish.stdin:
        publish.stdin.write(json.dumps(submit("a")).encode() + b"\n")
        publish.stdin.flush()
        wait_for_messages(embedded_bus, "workloads")
        publish.send_signal(signal.SIGINT)
        assert publish.wait(60) == 130
    assert "ublished" in publish.output() and "Traceback" not in publish.output()


def test_ctrl_c_gives_status_130(berth, embedded_bus):
    logs = berth.start("logs", "--follow", "a", bus=embedded_bus, preexec_fn=heed_ctrl_c)
    logs.wait_for("Waiting for a")
    logs.send_signal(signal.SIGINT)
    assert logs.wait(60) == 130


def test_submit_starts_without_the_engine():
    code = "import sys, berth.cli.commands.submit; sys.exit('berth.engine' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
