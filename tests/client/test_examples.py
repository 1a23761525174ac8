import sys
from collections import Counter

from tests.client.support import LivePool
from tests.support.pools import write_topics
from tests.support.processes import ROOT, wait_until

EXAMPLES = ROOT / "examples"


def start_example(pool, name, *args):
    command = [sys.executable, EXAMPLES / name, *args]
    return pool.berth.spawn(command, env=pool.berth.environment(pool.bus), cwd=pool.directory)


def test_an_executor_of_under_20_lines_does_the_producers_work(pool):
    assert len((EXAMPLES / "executor.py").read_text().splitlines()) < 20
    pool.schedule()
    executor = start_example(pool, "executor.py")
    producer = start_example(pool, "producer.py")
    assert producer.wait(120) == 0
    assert producer.output().count("succeeded") == executor.output().count("attempt 1") == 3


def test_a_plain_kafka_client_is_a_downstream_system(berth, kafka, kafka_bus, tmp_path):
    pool = LivePool(berth, kafka_bus, tmp_path)
    pool.schedule()
    with pool.client() as client:
        client.submit(id="long", requests={"cpu": 2}, payload={"seconds": 600})
        client.wait_admitted("long")
        first = start_example(pool, "kafka_downstream.py", kafka, kafka_bus.pool)
        first.wait_for("running long, attempt 1")
        assert client.wait(client.submit(requests={"cpu": 1}, priority=1)).succeeded

        first.wait_for("running long, attempt 2")
        first.kill()
        first.wait()
        second = start_example(pool, "kafka_downstream.py", kafka, kafka_bus.pool)
        second.wait_for("running long, attempt 3")
    assert "attempt 2" not in second.output()
    assert not any(decision.get("forced") for decision in pool.events("decisions"))


def test_the_kafka_example_keeps_work_whose_admission_is_unknown(berth, kafka, kafka_bus, tmp_path):
    pool = LivePool(berth, kafka_bus, tmp_path)
    pool.schedule()
    with pool.client() as client:
        client.submit(id="kept", requests={"cpu": 1}, payload={"seconds": 3})
        client.wait_admitted("kept")
        example = start_example(pool, "kafka_downstream.py", kafka, kafka_bus.pool)
        example.wait_for("running kept, attempt 1")
        unknown = {"type": "admission.unknown", "seq": 3, "time": 0, "id": "kept"}
        write_topics(kafka_bus, admissions=[("kept", unknown)])
        assert client.wait("kept", timeout=60).succeeded
    assert pool.story("kept") == ["queued", "admitted 1", "finished 1"]


def test_five_teams_share_200_gpus(pool):
    pool.start("scheduler")
    pool.run("apply", EXAMPLES / "five-teams.yaml")
    pool.run("publish", EXAMPLES / "five-teams-nodes.jsonl")
    start_example(pool, "executor.py")
    node = {"requests": {"cpu": 32, "nvidia.com/gpu": 8}, "payload": {"seconds": 600}}

    def gpus():
        used = Counter()
        for decision in pool.events("decisions"):
            change = {"workload.admitted": 8, "workload.requeued": -8}.get(decision["type"], 0)
            used[decision.get("queue")] += change
        return +used

    with pool.client() as client:
        client.submit_many({"queue": "vision", **node} for _ in range(30))
        wait_until(lambda: gpus() == {"vision": 192})
        client.submit_many({"queue": "inference", **node} for _ in range(5))
        wait_until(lambda: gpus() == {"vision": 160, "inference": 40})
