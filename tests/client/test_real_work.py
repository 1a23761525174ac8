"""Commands, run by real agents under a real scheduler."""

import signal
import sys

import psutil
import pytest

from tests.client.support import is_alive, words
from tests.support.pools import suspend, wait_for_messages
from tests.support.processes import wait_until


def test_one_command_gives_a_job_queue_and_wait_exits_with_the_status(berth):
    berth.start("up", "--run")
    result = berth.run("submit", "--wait", "--", "sh", "-c", "echo hello; exit 3", check=False)
    assert result.returncode == 3
    assert berth.run("logs", result.stdout.strip()).stdout == "hello\n"

    script = "exit $BERTH_ARRAY_INDEX"
    array = berth.run("submit", "--wait", "--array", "0,5,2", "sh", "-c", script, check=False)
    assert array.returncode == 5 and len(array.stdout.split()) == 3


TRAINING = """
if [ -e checkpoint ]; then echo "attempt $BERTH_ATTEMPT resumes from $(cat checkpoint)"; exit; fi
trap 'echo step 41 > checkpoint; exit 0' TERM
echo training; touch "$0"
sleep 600 & wait
"""


def test_preempted_work_saves_a_checkpoint_and_resumes_from_it(pool_on_each_bus, tmp_path):
    pool = pool_on_each_bus
    pool.schedule(placement="Pack")
    pool.agent("n1", 2)
    pool.run("submit", "--id", "low", "--cpu", 2, "sh", "-c", TRAINING, tmp_path / "training")
    wait_until((tmp_path / "training").exists)
    pool.run("submit", "--wait", "--cpu", 2, "--priority", 10, "true")
    with pool.client() as client:
        assert client.wait("low").succeeded
    story = ["queued", "admitted 1", "evicted 1", "requeued 1", "admitted 2", "finished 2"]
    assert pool.story("low") == story
    assert pool.run("logs", "low").stdout == "training\nattempt 2 resumes from step 41\n"


def test_work_that_saves_goes_on_past_its_time_limit_if_it_asks_to(pool, tmp_path):
    pool.start("up", "--run")
    pool.run("submit", "--wait", "true")  # The limit counts from the admission.
    script = "trap 'echo saved; exit' TERM; [ $BERTH_ATTEMPT = 2 ] || { sleep 600 & wait; }"
    limit = ("--time", "3s", "--retries", 1, "--retry-on-timeout", "--cpu", 0.1)
    assert (
        pool.run("submit", "--id", "a", "--follow", *limit, "sh", "-c", script).stdout == "saved\n"
    )
    story = ["queued", "admitted 1", "evicted 1", "requeued 1", "admitted 2", "finished 2"]
    assert pool.story("a") == story


def test_nodes_spreads_a_gang_over_the_agents_that_run_commands(pool):
    pool.schedule(placement="Pack")
    pool.start("agent", "--node", "a-reporter", "--capacity", "cpu=1")
    wait_for_messages(pool.bus, "nodes", node="a-reporter")
    pool.agent("n1", 2)
    pool.agent("n2", 2)
    gang = ("--nodes", 2, "--cpu", 0.5, "printenv", "BERTH_NODE_NAME")
    assert sorted(pool.run("submit", "--follow", *gang).stdout.split()) == ["n1", "n2"]


PEERS = """
import os, socket, sys, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    peer, _ = socket.create_server(address).accept()
    print(os.environ["BERTH_NODE_NAME"], "heard", peer.recv(99).decode())
    peer.send(str(os.getpid()).encode())
    time.sleep(600 if sys.argv[1] != "0" else 0)
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    peer.send("{BERTH_NODE_NAME} of {WORLD_SIZE}".format(**os.environ).encode())
    print(peer.recv(99).decode())
    sys.exit(int(sys.argv[1]))
"""


def test_a_gang_on_two_agents_finds_its_peer_and_fails_together(pool):
    pool.schedule(placement="Pack")
    pool.agent("n1")
    pool.agent("n2")
    gang = ("--wait", "--count", 2, "--", sys.executable, "-c", PEERS)
    pool.run("submit", "--id", "fine", *gang, 0)
    heard = pool.run("logs", "fine", "--rank", 0).stdout
    assert heard in ("n1 heard n2 of 2\n", "n2 heard n1 of 2\n")

    assert pool.run("submit", "--id", "broken", *gang, 7, check=False).returncode == 7
    assert not is_alive(pool.run("logs", "broken", "--rank", 1).stdout)
    assert pool.story("broken") == ["queued", "admitted 1", "evicted 1", "finished 1"]


LONG = """
echo $BERTH_ATTEMPT >> "$0/attempts"
[ $BERTH_ATTEMPT = 1 ] || exit 0
setsid sleep 600 & echo $PPID $$ $! > "$0/pids"
wait
"""


@pytest.mark.parametrize("death", ["kill", "kill with its supervisor", "terminate"])
def test_a_restarted_agent_neither_orphans_nor_repeats_work(pool, tmp_path, death):
    pool.schedule(placement="Pack")
    agent = pool.agent("n1")
    with pool.client() as client:
        client.submit(id="a", requests={"cpu": 1}, command=["sh", "-c", LONG, tmp_path])
        pids = wait_until(lambda: words(tmp_path / "pids"))
        if death == "terminate":
            assert agent.stop() == 0
            assert not any(map(is_alive, pids))
        else:
            agent.send_signal(signal.SIGSTOP)
            if "supervisor" in death:
                psutil.Process(int(pids[0])).kill()
            agent.kill()
            agent.wait()
        pool.agent("n1")
        result = client.wait("a")
    assert (result.outcome, result.attempt) == ("Succeeded", 2)
    assert words(tmp_path / "attempts") == ["1", "2"]
    assert not any(map(is_alive, pids))


def test_a_result_that_the_dead_agent_never_saw_is_not_lost(pool, tmp_path):
    pool.schedule(placement="Pack")
    agent = pool.agent("n1")
    script = 'echo $PPID >> "$0/pids"; until [ -e "$0/go" ]; do sleep 0.05; done; exit 4'
    with pool.client() as client:
        client.submit(id="a", requests={"cpu": 1}, command=["sh", "-c", script, tmp_path])
        (supervisor,) = wait_until(lambda: words(tmp_path / "pids"))
        agent.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        wait_until(lambda: not is_alive(supervisor))
        agent.kill()
        agent.wait()
        pool.agent("n1")
        result = client.wait("a")
    assert (result.attempt, result.exit_code) == (1, 4)


def test_a_node_that_was_cut_off_stops_what_is_no_longer_its_own(pool, tmp_path):
    pool.schedule(placement="Pack", nodeTimeoutSeconds=2, evictionGraceSeconds=0)
    agent = pool.agent("n1")
    script = 'echo $$ >> "$0/pids-$BERTH_NODE_NAME"; exec sleep 600'
    with pool.client() as client:
        client.submit(id="a", requests={"cpu": 1}, command=["sh", "-c", script, tmp_path])
    wait_until(lambda: words(tmp_path / "pids-n1"))
    suspend(agent, pool.bus)
    pool.agent("n2")
    wait_until(lambda: words(tmp_path / "pids-n2"))
    pids = words(tmp_path / "pids-n1")
    agent.send_signal(signal.SIGCONT)
    wait_until(lambda: not any(map(is_alive, pids)))


def test_an_agent_says_why_it_runs_nothing_without_placement(pool):
    pool.schedule()
    agent = pool.agent("n1")
    pool.run("submit", "true")
    agent.wait_for("set `settings.placement` to Pack or Spread")
