import getpass
import json
import time
from datetime import datetime

import pytest

from berth.cli.options.times import future_time, time_limit
from berth.client.producing.submissions import array_request
from berth.model.errors import BerthError
from tests.support.processes import wait_until


def test_submit_sends_what_its_options_say(pool, tmp_path):
    options = "-q vision --cpu 500m --memory 2Gi --gpu 2 --request fpga=1 --count 4 --min-count 2 "
    options += "--priority -5 --class big --name run --time 1:30:00 --retries 2 --selector zone=a "
    options += "--env A=b=c,d --env MINE --chdir . --id sweep --array 3-7:4 --tenant t --json"
    command = ["python", "--lr", "$(a b)"]
    result = pool.run("submit", *options.split(), *command, cwd=tmp_path, env={"MINE": "1"})
    printed = [json.loads(line)["id"] for line in result.stdout.splitlines()]
    assert printed == ["t/sweep-3", "t/sweep-7"]

    (event,) = pool.events("workloads.t")
    assert (event["id"], event["array"]) == ("t/sweep", {"indexes": "3-7:4"})
    requests = {"cpu": "500m", "memory": "2Gi", "nvidia.com/gpu": "2", "fpga": "1"}
    pods = {"count": 4, "minCount": 2, "requests": requests, "nodeSelector": {"zone": "a"}}
    env = {"A": "b=c,d", "MINE": "1", "BERTH_ARRAY_INDEX": ""}
    assert event.pop("podSets") == [pods]
    assert event.pop("payload") == {"command": command, "env": env, "chdir": str(tmp_path)}
    expected = {"queue": "vision", "priority": -5, "class": "big", "name": "run", "maxRetries": 2}
    expected |= {"maxRuntimeSeconds": 5400, "user": getpass.getuser()}
    assert event.items() >= expected.items()


def test_submit_takes_sbatchs_options_for_nodes_variables_and_output(pool, tmp_path):
    options = "-N 2-4 --toleration spot --toleration team=a:NoExecute --export ALL,SEED=1 "
    options += "--env MINE=2 -o %j.out -e /logs/%j.err --time 5 --retries 1 --retry-on-timeout true"
    env = {"BERTH_QUEUE": "vision", "MINE": "1", "KEPT": "a,b", "BERTH_MQTT_PASSWORD": "hunter2"}
    (here := tmp_path / "100%j").mkdir()
    pool.run("submit", *options.split(), cwd=here, env=env)

    (event,) = pool.events("workloads")
    assert (event["queue"], event["retryOnTimeout"]) == ("vision", True)
    tolerations = [{"key": "spot", "operator": "Exists"}]
    tolerations.append({"key": "team", "value": "a", "effect": "NoExecute"})
    pods = {"count": 4, "minCount": 2, "onePerNode": True, "tolerations": tolerations}
    assert event["podSets"][0].items() >= pods.items()
    payload = event["payload"]
    assert (payload["output"], payload["error"]) == (f"{tmp_path}/100%%j/%j.out", "/logs/%j.err")
    assert payload["env"].items() >= {"SEED": "1", "MINE": "2", "KEPT": "a,b"}.items()
    assert "hunter2" not in json.dumps(event)


def test_the_client_sends_the_user_and_the_queue_as_the_command_does(pool, monkeypatch):
    monkeypatch.setenv("BERTH_QUEUE", "vision")
    with pool.client() as client:
        client.submit(nodes=2, command=["true"], export="BERTH_QUEUE,UNSET", chdir="/a", output="o")
        client.submit(user="ann", queue="speech")
    mine, anns = pool.events("workloads")
    assert (mine["user"], mine["queue"]) == (getpass.getuser(), "vision")
    assert (anns["user"], anns["queue"]) == ("ann", "speech")
    assert mine["podSets"] == [{"count": 2, "onePerNode": True}]
    program = {"env": {"BERTH_QUEUE": "vision"}, "chdir": "/a", "output": "/a/o"}
    assert mine["payload"] == {"command": ["true"], **program}


def test_submit_needs_no_option_and_prints_a_new_id(pool):
    ids = [pool.run("submit").stdout.strip() for _ in range(2)]
    events = pool.events("workloads")
    assert [event["id"] for event in events] == ids and len(set(ids)) == 2
    assert (events[0]["queue"], events[0]["requests"]) == ("default", {"cpu": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("submit --memory 512m", "write 512Mi"),
        ("submit --cpu 1 --request cpu=2", "requested twice"),
        ("submit --array 0-999999999999", "limit of 100,000"),
        ("submit --count 2 --min-count 3", "lower it"),
        ("submit --nodes 2 --count 3", "one pod to each node"),
        ("submit --export NONE,A=1", "NONE cannot go with"),
        ("submit --retry-on-timeout", "needs --retries"),
        ("cancel", "Give either ids"),
        ("cancel a --queue q", "Give either ids"),
    ],
)
def test_wrong_usage_is_explained_and_sends_nothing(pool, arguments, message):
    result = pool.run(*arguments.split(), check=False)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr
    assert pool.events("workloads") == []


def test_arrays_and_times_are_spelled_as_for_slurm():
    array = array_request("0-6:3, 9,1-3%08")
    assert (array["indexes"], array["max_running"]) == ("0-6:3,9,1-3", 8)
    seconds = {"5": 300, "5:10": 310, "1:00:01": 3601, "1-2": 93_600, "1-0:1": 86_460}
    seconds |= {"1-0:0:1": 86_401, "90s": 90, "1h30m": 5400}
    assert {text: time_limit(text) for text in seconds} == seconds
    for text in ("", "3-1", "1-5:0", "0-9%0", "0-9%", "0-9%x", "%2", "a", "-1"):
        with pytest.raises(BerthError, match=r"range|limit"):
            array_request(text)
    for text in ("", "0", "soon", "-5"):
        with pytest.raises(ValueError, match="time"):
            time_limit(text)


def test_a_time_in_the_future_is_a_delay_a_time_of_day_or_a_date():
    for text in "+2h", "2h", "now+2hours", "NOW + 120minutes":
        assert future_time(text) / 1000 - time.time() == pytest.approx(7200, abs=60)
    for text in "0:05", "23:55:00":
        moment = future_time(text) / 1000
        assert -60 < moment - time.time() <= 25 * 3600
        assert text.zfill(5) in time.strftime("%H:%M:%S", time.localtime(moment))
    assert future_time("2031-01-01t00:00z") == future_time("1924992000000") == 1_924_992_000_000
    assert future_time("2031-01-01 08:00") == datetime(2031, 1, 1, 8).astimezone().timestamp() * 1e3
    for text in "", "soon", "25:00", "2031-13-01", "5", "-2h":
        with pytest.raises(ValueError, match="is not a time"):
            future_time(text)


def test_wait_says_why_a_workload_was_rejected(pool):
    pool.schedule()
    result = pool.run("submit", "--wait", "--json", "-q", "nowhere", "--id", "a", check=False)
    assert result.returncode == 1
    assert "a was rejected" in result.stderr and "nowhere" in result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["reason"] == "UnknownQueue"


def test_cancel_takes_ids_or_chooses_by_queue_class_and_user(pool):
    pool.schedule({"q": {"aliases": ["team/q"], "stopPolicy": "Hold"}, "r": {"stopPolicy": "Hold"}})
    with pool.client() as client:
        rows = ["a q big ann", "b q big bob", "c q small ann", "d r big ann", "e r small bob"]
        fields = ("id", "queue", "class_", "user")
        client.submit_many(dict(zip(fields, row.split(), strict=True)) for row in rows)
        wait_until(lambda: pool.story("e"))

        assert pool.run("cancel", "-q", "team/q", "--dry-run").stdout.split() == ["a", "b", "c"]
        assert pool.run("cancel", "--class", "big", "--user", "ann").stdout.split() == ["a", "d"]
        pool.run("reprioritize", "c", "-7")
        pool.run("cancel", "b", "e")
        assert {result.outcome for result in client.wait_many(list("abde"))} == {"Cancelled"}
    assert pool.story("c") == ["queued"]
    assert json.loads(pool.run("workloads", "--json").stdout)["priority"] == -7
