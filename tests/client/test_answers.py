"""What the commands and the client make of the scheduler's answers, and of their absence."""

import asyncio

import pytest

from berth import BerthError, BlockingClient, Client, Refused
from berth.log.base import LogError
from berth.log.sqlite import SqliteLog
from tests.config.pool import Pool, node, scheduled_pool, submit
from tests.support.pools import read_topic, write_topics

CONFIG = """
queues:
  default: {maxPriority: 10}
  blue: {tenant: blue}
  small: {quotas: [{flavor: any, nominal: {gpu: 2}}]}
settings: {placement: Pack, evictionGraceSeconds: 0}
"""
GPU = "--request", "gpu=1"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with scheduled_pool(tmp_path_factory) as pool:
        pool.apply(CONFIG)
        pool.publish(node("gpu-1", 64), submit("first", "default"))
        pool.wait_for("admitted", "first")
        yield pool


@pytest.fixture
def pool(shared, patient):
    return shared


def client_of(pool, **options):
    return BlockingClient(pool.bus.address, pool.bus.pool, **options)


def succeed(pool, id):
    pool.wait_for("admitted", id)
    pool.publish({"type": "workload.completed", "id": id, "attempt": 1})
    pool.wait_for("finished", id)


def test_a_tenants_workload_cannot_be_changed_by_others(pool):
    assert pool.run("submit", "--tenant", "blue", "-q", "blue", "--id", "a", *GPU).stderr == ""
    for command in "cancel blue/a", "cancel -q blue", "hold blue/a", "reprioritize blue/a 1":
        result = pool.invoke(*command.split())
        assert (result.exit_code, result.stdout) == (1, "")
        assert "blue/a belongs to tenant blue" in str(result.exception)
    with client_of(pool) as client, pytest.raises(Refused) as caught:
        client.cancel("blue/a")
    assert (caught.value.id, caught.value.reason) == ("blue/a", "NotAllowed")
    assert pool.ids("workloads", "-q", "blue") == ["blue/a"]
    assert pool.run("cancel", "--tenant", "blue", "a").stdout == "blue/a\n"


def test_what_is_not_refused_is_done_and_printed(pool):
    pool.run("submit", "--tenant", "blue", "-q", "blue", "--id", "theirs", *GPU)
    pool.run("submit", "--id", "mine", *GPU)
    result = pool.invoke("cancel", "blue/theirs", "mine")
    assert (result.exit_code, result.stdout) == (1, "mine\n")
    assert pool.json("why", "mine")[0]["outcome"] == "Cancelled"


def test_a_priority_over_the_queues_limit_is_refused(pool):
    assert "maxPriority" in pool.failure("reprioritize", "first", 11)


def test_a_colleagues_id_fails_and_never_gives_that_result(pool):
    pool.publish(submit("train", "default", user="ann"))
    for then in succeed, lambda *_: None:
        result = pool.invoke("submit", "--id", "train", "--wait", "--json", *GPU, "true")
        assert (result.exit_code, result.stdout) == (1, "")
        assert "train is the id of another workload" in str(result.exception)
        then(pool, "train")
    with client_of(pool) as client, pytest.raises(Refused) as caught:
        client.submit_many([{"id": "train"}, {"id": "other"}, {"id": "first"}])
    assert caught.value.refusals == {"train": "IdInUse", "first": "IdInUse"}
    assert pool.json("why", "other")


def test_the_same_submission_twice_runs_once(pool, monkeypatch):
    command = "submit", "--id", "twice", "--array", "1-2", "--export", "ALL", *GPU
    for names in ("A_FIRST", "A_SECOND"), ("A_SECOND", "A_FIRST"):
        for name in names:  # The order of the variables is no part of the content.
            monkeypatch.delenv(name, raising=False)
            monkeypatch.setenv(name, "1")
        result = pool.run(*command, "true")
        assert result.stdout == "twice-1\ntwice-2\n"
    assert "already has twice" in result.stderr
    for id in "twice-1", "twice-2":
        succeed(pool, id)
    assert "already has twice" in pool.run(*command, "--wait", "true").stderr
    assert pool.ids("watch", "--no-follow", "--id", "twice", "--type", "admitted") == [
        "twice-1",
        "twice-2",
    ]


def test_work_that_can_never_fit_gets_a_warning(pool, caplog):
    assert "more than its queue" in pool.run("submit", "-q", "small", "--request", "gpu=3").stderr
    assert "nodes could not take it" in pool.run("submit", "--request", "gpu=65").stderr
    with client_of(pool) as client:
        client.submit(id="vast", requests={"gpu": 65})
    assert "vast is queued, but" in caplog.text


def test_a_cordon_of_an_unknown_node_warns_and_makes_no_ghost(pool):
    assert "there is no node gpu1 so far" in pool.run("cordon", "gpu1").stderr
    listing = pool.run("nodes")
    assert "gpu1" not in listing.stdout and "has reported: gpu1" in listing.stderr
    pool.run("submit", "--id", "huge", "--request", "gpu=65")
    why = pool.run("why", "huge").stdout
    assert "0 of 1 can take" in why and "cordon" not in why
    pool.run("cordon", "gpu1", "--undo")
    assert pool.run("nodes").stderr == ""


def test_a_rejection_is_a_result_also_for_an_arrays_tasks(pool):
    with client_of(pool) as client:
        tasks = client.submit_array(range(2), queue="nowhere")
        results = client.wait_many([*tasks, tasks.array], timeout=60)
    assert [result.id for result in results] == [*tasks, tasks.array]
    assert {(r.outcome, r.reason) for r in results} == {("Rejected", "UnknownQueue")}


def test_many_calls_share_one_reader(pool, monkeypatch):
    followed, follow = [], SqliteLog.follow

    def note_follow(log, topics, *args, **options):
        followed.extend(topics)
        return follow(log, topics, *args, **options)

    monkeypatch.setattr(SqliteLog, "follow", note_follow)
    with client_of(pool) as client:
        for _ in range(5):
            client.cancel(client.submit(hold=True))
    assert followed == ["replies"]


def test_a_client_that_was_idle_reads_answers_again(pool, monkeypatch):
    monkeypatch.setattr("berth.client.producing.requests._IDLE_SECONDS", 0)
    with client_of(pool) as client:
        for _ in range(3):
            with pytest.raises(Refused):
                client.reprioritize("first", 11)


def test_a_refusal_that_comes_late_is_raised_by_wait(berth, bus, tmp_path, monkeypatch):
    pool, scheduler = Pool(bus, tmp_path), berth.start("scheduler", bus=bus)
    pool.apply(CONFIG)
    pool.publish(node("gpu-1"), submit("train", "default", user="ann"))
    succeed(pool, "train")
    scheduler.stop()
    monkeypatch.setattr("berth.client.producing.tracker.REPEAT_SECONDS", 0)
    monkeypatch.setattr("berth.client.producing.requests.PATIENCE_SECONDS", 0.1)
    with client_of(pool) as client:
        client.submit(id="train")
        # Only the first call waits in vain: these would take an hour each.
        monkeypatch.setattr("berth.client.producing.requests.PATIENCE_SECONDS", 3600)
        ids = [client.submit(queue="nowhere") for _ in range(3)]
        with pytest.raises(TimeoutError):
            client.wait("train", timeout=0.3)

        berth.start("scheduler", bus=bus)
        with pytest.raises(Refused, match="another workload"):
            client.wait("train", timeout=120)
        assert {result.outcome for result in client.wait_many(ids)} == {"Rejected"}
    with client_of(pool) as client:  # On Kafka, the topic has several partitions to search.
        assert client.wait_admitted(client.retry("train"), timeout=120).pod_sets[0].requests == {
            "gpu": 1
        }


def test_without_the_right_to_read_answers_the_decisions_still_tell(pool, monkeypatch):
    spans = SqliteLog.spans

    async def deny_replies(log, topic):
        if topic == "replies":
            raise LogError("not authorized")
        return await spans(log, topic)

    monkeypatch.setattr(SqliteLog, "spans", deny_replies)
    monkeypatch.setattr("berth.client.producing.tracker.REPEAT_SECONDS", 0)
    assert "was rejected" in pool.failure("submit", "-q", "nowhere")
    assert "were rejected" in pool.failure("submit", "-q", "nowhere", "--array", "1-2")
    with client_of(pool) as client:
        client.submit(id="deaf", hold=True)
        assert "you may not read the answer" in pool.run("cancel", "deaf").stderr
        assert client.wait("deaf", timeout=60).outcome == "Cancelled"
        client.submit(id="deaf", hold=True)
        assert client.wait("deaf", timeout=60).outcome == "Cancelled"


async def test_an_array_that_an_old_scheduler_took_for_one_workload_is_an_error(embedded_bus):
    async with Client(embedded_bus.address, embedded_bus.pool) as client:
        tasks = await client.submit_array(range(2), id="sweep")
        (sent,) = await asyncio.to_thread(read_topic, embedded_bus, "workloads")
        queued = {"type": "workload.queued", "seq": 1, "time": 1, "id": sent["id"], "name": "sweep"}
        queued |= dict.fromkeys(("queue", "class", "namespace"), "default")
        queued |= {"priority": 0, "submittedTime": 1}
        await asyncio.to_thread(write_topics, embedded_bus, decisions=[("sweep", queued)])
        with pytest.raises(BerthError, match="too old for arrays"):
            await client.wait_many(tasks, timeout=60)
