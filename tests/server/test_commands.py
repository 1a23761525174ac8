"""The commands that ask and wait, through a server."""

import json
import re
import shlex

import pytest

from berth.model.errors import BerthError
from tests.config.pool import Pool, node, scheduled_pool, submit
from tests.server.served import CONFIG, ME, ServedPool, completed, served_pool
from tests.support.pools import read_topic, write_topics
from tests.support.processes import wait_until

GPU = "--request gpu=1"
# `end ID CODE` stands for the report of a downstream system.
STORY = f"""
apply {{config}} --timeout 60
publish {{nodes}}
submit --id first {GPU} --env SECRET=1 true
submit --id first {GPU} --env SECRET=1 true
submit --id first {GPU} --wait false
submit --id lost -q nowhere
submit --id lost -q nowhere --array 0-1 --wait --json
submit --id vast -q small --request gpu=3
submit --id sweep --array 0-3%2 --parsable --after first {GPU}
submit --id alert --after-failure sweep --hold --begin 2001-01-01T00:00Z {GPU}
submit --id child --after sweep-1 {GPU}
submit --id more --array 1-2 -q small --request gpu=9
submit --id more --array 3-4 -q small --request gpu=9
submit --id a --tenant blue -q blue --hold {GPU}
hold a --tenant blue --gate freeze --operator
release a --tenant blue --gate freeze
release a --tenant blue --gate freeze --operator
release alert --gate other
release alert --json
reprioritize vast -3
reprioritize first 11
reprioritize frist 1
retry first
end first 0
end sweep-0 0
end sweep-1 3
end sweep-2 0
end sweep-3 7
end alert 0
wait first sweep child lost alert --json
wait nobody --timeout 1
submit --id first {GPU} --env SECRET=1 --wait true
retry sweep --id again
retry sweep-3 --id once --json
retry child
retry child --id orphan --after again
retry lost
retry nobody
cancel -q team/main --dry-run
cancel --dry-run first frist vast
cancel --prefix more --json
cancel --mine --tenant blue
cancel vast vast first
cancel --class none
cancel -q smal
wait vast blue/a
cordon gpu-1 --from 2099-01-01T00:00Z --for 4h --reason firmware
cordon gpu-1 --undo
cordon gpu1
apply {{other}} --if-revision 7 --timeout 60
apply {{other}} --if-revision 1 --timeout 60
apply {{other}} --dry-run
watch --no-follow --id sweep --type finished --type array.finished
watch --no-follow --type queued -q blue --json
watch --from-seq 9999 --no-follow
rounds -q smal
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with served_pool(tmp_path_factory) as pool:
        yield pool


def play(pool, bus, address):
    """What each command printed, without what differs from one pool to the next."""
    other = CONFIG | {"queues": {"small": CONFIG["queues"]["small"]}}
    files = {"config": CONFIG, "other": other, "nodes": node("gpu-1", 64)}
    files = {name: pool.file(json.dumps(content)) for name, content in files.items()}
    told = []
    for line in STORY.strip().split("\n"):
        words = shlex.split(line.format(**files))
        if words[0] == "end":
            pool.wait_for("admitted", words[1])
            pool.publish(completed(words[1], int(words[2])))
            pool.invoke("wait", words[1])
            continue
        result = pool.invoke(*words)
        assert isinstance(result.exception, BerthError | SystemExit | None), (
            line,
            result.exception,
        )
        text = f"{result.stdout}|{result.stderr}|{result.exception or ''}"
        text = re.sub(rf" at {re.escape(address)}|(?<=pool ){bus.pool}|{bus.pool}(?=\.)", "", text)
        text = re.sub(r"\d{13}|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\d\d:\d\d:\d\d", "TIME", text)
        told.append((line, result.exit_code, text))
    return told


@pytest.fixture(scope="module")
def on_the_bus(tmp_path_factory):
    with scheduled_pool(tmp_path_factory) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr("berth.client.producing.requests.PATIENCE_SECONDS", 60)
        return play(pool, pool.bus, pool.bus.address)


def test_commands_say_the_same_as_on_the_bus(berth, bus, tmp_path, on_the_bus):
    served = ServedPool(berth, bus, tmp_path)
    admin = served.caller(ME)
    admin.env = {"BERTH_SERVER": served.server.socket}
    told = play(admin, bus, served.server.socket)
    for through_the_server, expected in zip(told, on_the_bus, strict=True):
        assert through_the_server == expected
    statuses = {line: status for line, status, _ in told}
    assert statuses["wait first sweep child lost alert --json"] == 7
    assert statuses["retry sweep --id again"] == 0


def test_rounds_are_those_on_the_bus(shared, tmp_path):
    bo, local = shared.caller("bo"), Pool(shared.bus, tmp_path)
    bo.run("submit", "-q", "small", *GPU.split())
    wait_until(lambda: bo.run("rounds", "-q", "small").stdout)
    for options in "-q small -vv", "--last 2 --json", "":
        command = "rounds", *options.split()
        wait_until(lambda c=command: bo.run(*c).stdout == local.run(*c).stdout != "")


def test_what_the_server_refuses_ends_the_command(shared):
    bo = shared.caller("bo")
    for options in [], ["--array", "0-2"]:
        assert "no member of the queue closed" in bo.failure("submit", "-q", "closed", *options)
        for waiting in "--wait", "--follow":
            result = bo.invoke("submit", "-q", "closed", waiting, *options)
            assert result.exit_code == 1 and "was rejected: bo is no member" in result.stderr
    assert "only an admin" in bo.failure("cordon", "gpu-1")
    assert "only an admin" in bo.failure("apply", bo.file("queues: {}"), "--no-wait")

    events = submit("allowed", "default"), submit("barred", "closed"), node("mine")
    result = bo.invoke("publish", bo.file("\n".join(map(json.dumps, events))))
    assert result.stdout == "Published 1 event: 1 to berth.workloads.\n"
    barred, speaks = result.stderr.splitlines()
    assert re.search(r"2: bo is no member", barred) and re.search(r"3: only an admin", speaks)
    assert "2 more events were refused" in str(result.exception)


def test_options_choose_only_the_callers_own_work_to_cancel(shared):
    ada, bo, chief = map(shared.caller, ("ada", "bo", ME))
    for user, id in (ada, "k-ada"), (bo, "k-bo"), (bo, "k-bo2"), (chief, "k-chief"):
        user.run("submit", "--id", id, "--class", "k", "--hold")
    assert "only ada or an admin" in bo.failure("cancel", "--user", "ada")
    assert "k-ada is ada's" in bo.failure("cancel", "k-ada")
    assert bo.run("cancel", "--class", "k").stdout.split() == ["k-bo", "k-bo2"]
    assert "No workload of yours" in bo.run("cancel", "--class", "k").stderr
    assert chief.run("cancel", "--class", "k", "--mine").stdout.split() == ["k-chief"]
    assert chief.run("cancel", "--class", "k").stdout.split() == ["k-ada"]
    assert ada.json("why", "k-ada")[0]["cancelledBy"] == ME


def test_a_cancel_on_the_bus_says_whose_it_was(shared, tmp_path, patient):
    shared.caller("ada").run("submit", "--id", "hers", "--hold")
    Pool(shared.bus, tmp_path).run("cancel", "hers")
    assert shared.caller("ada").json("why", "hers")[0]["cancelledBy"] == ME


@pytest.mark.parametrize("command", ["submit --wait -q nowhere", "cancel -q closed", "retry x"])
def test_a_command_through_the_server_loads_no_engine_and_no_log(shared, berth, command):
    env = shared.server.env("bo") | {"PYTHONPROFILEIMPORTTIME": 1}
    loaded = re.findall(r"\| +(\S+)\n", berth.run(*command.split(), env=env, check=False).stderr)
    assert "berth.client.http" in loaded
    assert not {"berth.engine", "berth.log.kafka", "berth.log.sqlite"}.intersection(loaded)


@pytest.mark.slow
def test_waiting_and_watching_outlast_the_scheduler_and_the_server(berth, embedded_bus, tmp_path):
    pool = ServedPool(berth, embedded_bus, tmp_path).furnish()
    ada, bo, chief = map(pool.caller, ("ada", "bo", ME))
    ada.run("submit", "--id", "taken", *GPU.split())
    bo.run("submit", "--id", "done", *GPU.split())
    pool.end("done", 4)
    watch = berth.start("watch", "--from-start", "--json", env=bo.env)
    watch.wait_for("workload.finished")

    pool.scheduler.stop()
    ids = {"new": "default", "taken": "default", "done": "default", "lost": "nowhere"}
    waits = {
        id: berth.start("submit", "--wait", "--id", id, "-q", queue, *GPU.split(), env=bo.env)
        for id, queue in ids.items()
    }
    for id, wait in waits.items():
        wait.wait_for("no scheduler of the pool")
        wait.wait_for(f"\n{id}\n")
    assert "no scheduler of the pool" in bo.run("hold", "new", "--gate", "g").stderr
    bo.run("release", "new", "--gate", "g")
    late = berth.start("apply", chief.file(json.dumps(CONFIG)), "--timeout", 120, env=chief.env)
    wait_until(lambda: len(read_topic(embedded_bus, "config")) > 1)
    assert all(wait.poll() is None for wait in waits.values())
    berth.start("scheduler", bus=embedded_bus)
    assert late.wait(60) == 0 and "No change from revision" in late.output()
    assert [waits[id].wait(60) for id in ("taken", "done", "lost")] == [1, 4, 1]
    assert "taken is the id of another workload" in waits["taken"].output()
    assert "lost was rejected" in waits["lost"].output()

    bo.wait_for("admitted", "new")
    pool.restart_server(lambda: write_topics(embedded_bus, reports=[("new", completed("new", 9))]))
    assert waits["new"].wait(60) == 9
    last = read_topic(embedded_bus, "decisions")[-1]["seq"]
    watch.wait_for(f'"seq":{last},')
    lines = [json.loads(line) for line in watch.output().splitlines() if line.startswith("{")]
    assert [line["seq"] for line in lines] == list(range(1, last + 1))
    assert [line["id"] for line in lines if line["type"] == "workload.rejected"] == ["lost"]
