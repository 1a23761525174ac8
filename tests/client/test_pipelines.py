"""Dependencies, arrays, gates, retries and maintenance, through the commands and the client."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from berth import BerthError, BlockingClient, Refused
from tests.config.pool import Pool, node, scheduled_pool, submit
from tests.support.pools import read_topic, write_topics

GPU = "--request", "gpu=1"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with scheduled_pool(tmp_path_factory) as pool:
        pool.apply("queues: {default: }\nsettings: {placement: Pack, evictionGraceSeconds: 0}")
        spare = node(
            "spare", labels={"kind": "spare"}, taints=[{"key": "x", "effect": "NoSchedule"}]
        )
        pool.publish(node("gpu-1", 64), spare, submit("first", "default"))
        pool.wait_for("admitted", "first")
        yield pool


@pytest.fixture
def pool(shared, patient):
    return shared


@pytest.fixture
def client(pool):
    with BlockingClient(pool.bus.address, pool.bus.pool) as client:
        yield client


@pytest.fixture
def end(pool, client):
    """End an admitted workload with an exit code."""

    def end(id, code=0):
        report = {"type": "workload.completed", "id": id, "exitCode": code}
        report |= {"attempt": client.wait_admitted(id, timeout=60).attempt}
        pool.publish(report | {"outcome": "Failed" if code else "Succeeded"})
        return client.wait(id, timeout=60)

    return end


def sent(pool, id):
    return next(event for event in read_topic(pool.bus, "workloads") if event["id"] == id)


def reason(pool, id):
    return pool.json("why", id)[0]["reason"]


def test_each_kind_of_dependency_follows_its_parents_failure(pool, client, end):
    pool.run("submit", "--id", "parent", "--hold", *GPU)
    for kind in "after", "after-any", "after-failure":
        pool.run("submit", "--id", kind, f"--{kind}", "parent", *GPU)
    pool.run("submit", "--id", "grandchild", "--after", "after", *GPU)
    why = pool.run("why", "grandchild").stdout
    assert "Awaits  after\n  Cause   parent" in why and "`berth release parent`" in why

    pool.run("release", "parent")
    end("parent", 3)
    assert end("after-any").succeeded and end("after-failure").succeeded
    assert client.wait("grandchild").reason == "DependencyFailed"
    waited = pool.invoke("wait", "parent", "after", "after-any")
    assert waited.exit_code == 3
    assert "after was cancelled: it depends on parent" in waited.stderr

    assert "retry that first" in pool.failure("retry", "after")
    parent = pool.run("retry", "parent").stdout.strip()
    child = pool.run("retry", "after", "--after", parent).stdout.strip()
    assert (parent[:13], reason(pool, child)) == ("parent.retry-", "AwaitingDependency")
    end(parent)
    end(child)
    assert pool.run("wait", parent, child).output == ""


def test_an_array_keeps_to_its_limit_is_listed_folded_and_runs_its_failures_again(
    pool, client, end
):
    printed = pool.run("submit", "--id", "sweep", "--array", "0-5%2", *GPU, "./a", "b").stdout
    assert printed.split() == [f"sweep-{index}" for index in range(6)]
    admission = client.wait_admitted("sweep-1", timeout=60)
    assert (admission.array, admission.index) == ("sweep", 1)
    assert admission.payload == {"command": ["./a", "b"], "env": {"BERTH_ARRAY_INDEX": "1"}}
    rows = [row.split() for row in pool.run("workloads", "--array", "sweep").stdout.splitlines()]
    assert [(row[0], *row[-3:]) for row in rows[1:]] == [
        ("sweep-[0-1]", "2", "gpu-1", "x2"),
        ("sweep-[2-5]", "gpu", "4", "ArrayLimit"),
    ]
    assert pool.ids("workloads", "--array", "sweep") == printed.split()
    assert len(pool.run("workloads", "--array", "sweep", "--tasks").stdout.splitlines()) == 7
    assert "is an array" in pool.failure("logs", "--follow", "sweep")
    with pytest.raises(BerthError, match="is an array"):
        client.wait_admitted("sweep")

    assert [end(f"sweep-{i}", code).index for i, code in enumerate([0, 4, 0, 0, 7, 0])] == [
        *range(6)
    ]
    assert client.wait("sweep").unsuccessful == (1, 4)
    assert pool.invoke("wait", "sweep").exit_code == 7
    assert "4 succeeded, 2 failed" in pool.run("why", "sweep").stdout
    assert "Failed; 4 succeeded" in pool.run("watch", "--no-follow", "--id", "sweep").stdout

    assert pool.run("retry", "sweep", "--id", "again").stdout == "again\n"
    assert sent(pool, "again")["array"] == {"indexes": "1,4", "maxRunning": 2}
    assert client.wait_admitted("again-4", timeout=60).payload["command"] == ["./a", "b"]
    assert sent(pool, client.retry("sweep-2"))["array"]["indexes"] == "2"
    pool.run("cancel", "again")
    assert client.wait("again", timeout=60).outcome == "Cancelled"


def test_too_many_failures_cancel_the_rest(pool, client, end):
    array = "--array", "1-3%1", "--max-failures", 0, "--parsable"
    id = pool.run("submit", *array, *GPU).stdout.strip()
    end(f"{id}-1", 1)
    assert client.wait(f"{id}-3", timeout=60).reason == "TooManyFailures"


@pytest.mark.parametrize(
    ("words", "after", "command"),
    [
        (["--after", "a-0", "a-1", "--name", "n", "b-1"], ["a-0", "a-1"], ["b-1"]),
        (["--after=a-0", "a-1", "--after", "b-0", "b-1", "c"], ["a-0", "a-1", "b-0", "b-1"], ["c"]),
        (["--after", "a-0\na-1", "--", "a-2"], ["a-0", "a-1"], ["a-2"]),
        (
            ["--after", "a,b", "c", "--after", "d-0", "d-1"],
            ["a", "b"],
            ["c", "--after", "d-0", "d-1"],
        ),
        (["--after", *(f"a-{index}" for index in range(1001)), "c"], ["a"], ["c"]),
        (["--after-failure", "a-0", "a-1", "c"], ["a"], ["c"]),
        (["--after-failure", "a-0,a-1", "c"], ["a-0", "a-1"], ["c"]),
        (["--array", "0-1", "--after-each", "a-0", "a-1", "c"], ["a"], ["c"]),
    ],
)
def test_after_takes_the_ids_that_submit_printed(embedded_bus, tmp_path, words, after, command):
    Pool(embedded_bus, tmp_path).run("submit", *words)
    (event,) = read_topic(embedded_bus, "workloads")
    assert ([each["id"] for each in event["after"]], event["payload"]["command"]) == (
        after,
        command,
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["submit", "--after", ""], "the id is empty"),
        (["submit", "--after-each", "a"], "need --array"),
        (["submit", "--begin", "soon"], "is not a time"),
        (["cordon", "a", "--undo", "--for", "1h"], "take no times"),
        (["cordon", "a", "--from", "+2h", "--until", "+1h"], "later than --from"),
    ],
)
def test_wrong_usage_is_explained(embedded_bus, tmp_path, words, message):
    result = Pool(embedded_bus, tmp_path).invoke(*words)
    assert result.exit_code == 2 and message in result.stderr


def test_python_pairs_arrays_by_index(client, end):
    train = client.submit_array([3, 1], requests={"gpu": 1})
    score = client.submit_array("1,3%1", requests={"gpu": 1}, after_each=train)
    report = client.submit(requests={"gpu": 1}, after_any=score, after=[train[1]])
    assert train == [f"{train.array}-3", f"{train.array}-1"]
    end(train[0], 1)
    end(train[1])
    assert client.wait(score[1], timeout=60).reason == "DependencyFailed"
    assert end(score[0]).succeeded and end(report).succeeded

    again = client.retry(train.array)
    with pytest.raises(BerthError, match="retry that first"):
        client.retry(score.array)
    rest = client.retry(score.array, after_each=again)
    end(f"{again}-3")
    assert end(f"{rest}-3").succeeded


def test_indexes_that_no_array_can_have_are_submitted_singly(client):
    assert client.submit_array([]) == []
    tasks = client.submit_array([-1, 0], id="signed", requests={"gpu": 1})
    assert (tasks, tasks.array) == (["signed--1", "signed-0"], None)
    assert client.wait_admitted(tasks[0]).payload["env"] == {"BERTH_ARRAY_INDEX": "-1"}


def test_gates_and_a_start_time_hold_work_back(pool, client):
    pool.run("submit", "--id", "gated", "--gate", "approval", *GPU)
    pool.run("hold", "gated", "--gate", "audit", "--operator")
    assert "Gates   approval, audit" in pool.run("why", "gated").stdout
    assert "but at approval, audit" in pool.run("release", "gated").stderr
    assert "an operator holds" in pool.failure("release", "gated", "--gate", "audit")
    with pytest.raises(Refused, match="an operator holds"):
        client.release("gated", gate="audit")
    pool.run("release", "gated", "--gate", "audit", "--operator")

    client.cancel("gated")
    again = client.retry("gated")
    assert reason(pool, again) == "Gated"  # A retry is no way round an approval.
    client.release(again, gate="approval")
    client.wait_admitted(again, timeout=60)

    pool.run("submit", "--id", "later", "--begin", "+1h", *GPU)
    assert "It may not start before" in pool.run("why", "later").stdout
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    id = client.submit(requests={"gpu": 1}, not_before_time=tomorrow)
    assert reason(pool, id) == "NotBeforeTime"
    client.hold(id)
    assert reason(pool, id) == "Gated"


def test_a_node_takes_only_work_that_ends_before_its_maintenance(pool, client):
    plan = "--from", "+2h", "--for", "4h", "--reason", "firmware"
    assert pool.run("cordon", "spare", *plan).stdout.endswith(" for 4h.\n")
    (status,) = pool.json("nodes", "spare")
    assert status["endTime"] - status["startTime"] == 4 * 3_600_000
    assert all(word in pool.run("nodes").stdout for word in ("planned from", "until", ": firmware"))
    for id, limit in ("short", "1h"), ("long", "3h"):
        on_spare = "--selector", "kind=spare", "--toleration", "x"
        pool.run("submit", "--id", id, "--time", limit, *on_spare, *GPU)
    client.wait_admitted("short", timeout=60)
    assert "has maintenance before it would end" in pool.run("why", "long").stdout
    assert "has passed" in pool.failure("cordon", "spare", "--until", "2020-01-01")
    client.uncordon("spare")
    client.wait_admitted("long", timeout=60)
    client.cordon("spare", reason="fan")
    assert "cordoned (fan)" in pool.run("nodes").stdout


def test_retry_finds_the_submission_that_ran_among_others_with_its_id(pool, client, end):
    original = submit("shared", "default", payload={"rate": "RATE"}, user="ann", novelty=1)
    pool.run("publish", pool.file(json.dumps(original).replace('"RATE"', "1.10")))
    end("shared", 1)
    pool.publish(submit("shared", "default", payload="a rival's", user="ann"))
    id = client.retry("shared")
    data = next(record.value for record in pool.records("workloads") if record.key == id.encode())
    assert b"1.10" in data and json.loads(data)["novelty"] == 1


def test_retry_says_when_the_submission_has_expired(pool, end, embedded_bus, tmp_path):
    pool.run("submit", "--id", "old", *GPU)
    end("old", 1)
    story = [("old", each) for each in read_topic(pool.bus, "decisions") if each.get("id") == "old"]
    write_topics(embedded_bus, decisions=story)
    assert "submission of old has expired" in Pool(embedded_bus, tmp_path).failure("retry", "old")


def test_a_sweep_can_be_added_to_under_its_id(pool, client):
    def sweep(indexes, *more):
        return "submit", "--id", "grows", "--array", indexes, *more, *GPU, "./a"

    pool.run(*sweep("0-1"))
    added = pool.run(*sweep("0-3"))
    assert added.stdout.split() == [f"grows-{index}" for index in range(4)]
    assert "already has grows-0, grows-1," in added.stderr
    for index in "1", "3":
        payload = client.wait_admitted(f"grows-{index}", timeout=60).payload
        assert payload["env"] == {"BERTH_ARRAY_INDEX": index}

    assert "grows-0 is the id of another" in pool.failure(*sweep("0-1", "--name", "other"))
    for needs_an_array in sweep("4-5%1"), sweep("4-5", "--parsable"):
        assert "grows is the id of another" in pool.failure(*needs_an_array)
    tasks = client.submit_array([7], id="grows", command=["./a"])
    assert (tasks, tasks.array) == (["grows-7"], None)
