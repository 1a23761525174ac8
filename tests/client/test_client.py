import asyncio
import subprocess
import sys

import pytest

import berth as package
from berth import BerthError, BlockingClient, NotAdmitted
from tests.support.processes import wait_until

CPU = {"cpu": 1}


def complete(pool, id, attempt=1, **fields):
    pool.publish("reports", {"type": "workload.completed", "id": id, "attempt": attempt, **fields})


def test_a_workload_is_submitted_admitted_and_waited_for(pool_on_each_bus):
    pool = pool_on_each_bus
    pool.schedule()
    with pool.client() as client:
        id = client.submit(count=2, requests={"cpu": "750m"}, payload={"rate": 0.1})
        admission = client.wait_admitted(id)
        assert (admission.attempt, admission.payload) == (1, {"rate": 0.1})
        assert admission.pod_sets[0].requests == {"cpu": 0.75}
        assert [pod.rank for pod in admission.pods()] == [0, 1]
        with pytest.raises(TimeoutError):
            client.wait(id, timeout=0.2)
        complete(pool, id, outcome="Failed", exitCode=3)
        result = client.wait(id)
        assert (result.outcome, result.exit_code, result.succeeded) == ("Failed", 3, False)

    with pool.client() as late:
        assert late.wait(id) == result
        assert late.wait_admitted(id) == admission
        decisions = list(late.decisions(admission.seq, follow=False))
    assert [each.type for each in decisions] == ["workload.admitted", "workload.finished"]
    assert decisions[0].fields["podSets"][0]["requests"] == {"cpu": 0.75}


def test_an_old_rejection_does_not_answer_a_new_submission(pool):
    scheduler = pool.schedule()
    with pool.client() as client:
        client.submit(id="a", queue="nowhere", requests=CPU)
        assert (client.wait("a").outcome, client.wait("a").reason) == ("Rejected", "UnknownQueue")
        with pytest.raises(NotAdmitted, match="a was rejected"):
            client.wait_admitted("a")

        scheduler.stop()
        client.submit(id="a", requests=CPU)
        with pytest.raises(TimeoutError):
            client.wait("a", timeout=0.5)
        pool.start("scheduler")
        assert client.wait_admitted("a").queue == "default"


def test_a_repeated_id_gives_the_first_result_however_far_back_it_is(pool):
    pool.schedule()
    with pool.client() as client:
        client.submit(id="a", requests=CPU)
        admission = client.wait_admitted("a")
        client.submit(id="a", requests=CPU)
        assert client.wait_admitted("a") == admission
        complete(pool, "a")
        noise = client.submit_many({"queue": "nowhere"} for _ in range(3000))
        assert {result.outcome for result in client.wait_many(noise)} == {"Rejected"}
        assert client.wait("a").succeeded

    with pool.client() as client:
        client.submit(id="a", requests=CPU)
        assert client.wait("a").succeeded
        assert client.wait_admitted("a") == admission


def test_an_id_that_was_forgotten_runs_again(pool):
    scheduler = pool.schedule(idRetentionSeconds=0)
    with pool.client() as client:
        client.submit(id="a", requests=CPU)
        client.wait_admitted("a")
        complete(pool, "a")
        assert client.wait("a").succeeded
        client.wait(client.submit(queue="nowhere"))

        scheduler.stop()
        client.submit(id="a", requests={"cpu": 99})
        with pytest.raises(TimeoutError):
            client.wait("a", timeout=0.5)
        pool.start("scheduler")
        client.cancel("a")
        assert client.wait("a").outcome == "Cancelled"
        with pytest.raises(NotAdmitted):
            client.wait_admitted("a")


def test_a_tenant_names_its_work_with_or_without_the_prefix(pool, monkeypatch):
    quotas = [{"flavor": "any", "nominal": CPU}]
    pool.schedule({"default": {"tenant": "vision", "quotas": quotas}})
    monkeypatch.setenv("BERTH_BUS", pool.bus.address)
    monkeypatch.setenv("BERTH_POOL", pool.bus.pool)
    monkeypatch.setenv("BERTH_TENANT", "vision")
    with BlockingClient() as client:
        ids = client.submit_many({"id": id, "requests": CPU} for id in ("a", "vision/b", "c"))
        assert ids == ["vision/a", "vision/b", "vision/c"]
        client.wait_admitted("a")
        client.reprioritize("c", 5)
        client.cancel("a")
        wait_until(lambda: "evicted 1" in pool.story("vision/a"))
        complete(pool, "vision/a")
        assert client.wait_admitted("c").priority == 5


async def test_many_wait_at_once_and_the_blocking_form_works_inside_a_loop(pool):
    await asyncio.to_thread(pool.schedule)
    with pool.client() as blocking:
        ids = blocking.submit_many({"requests": {"cpu": 99}} for _ in range(300))
        async with package.Client(pool.bus.address, pool.bus.pool) as client:
            await client.cancel(*ids[:150])
            waits = asyncio.gather(*map(client.wait, ids))
            await client.wait(ids[0])
            await client.cancel(*ids[150:])
            results = await waits
    assert [(result.id, result.outcome) for result in results] == [(id, "Cancelled") for id in ids]
    with pytest.raises(BerthError, match="closed"):
        blocking.cancel("a")


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"requests": {"cpu": -1}}, "negative"),
        ({"requests": {"memory": "4 gigs"}}, "not an amount"),
        ({"priorty": 1}, "no field 'priorty': use priority"),
        ({"pod_sets": [{"minCount": 1}]}, "use min_count"),
        ({"pod_sets": [{}], "count": 2}, "belongs inside"),
        ({"command": "echo hi"}, "list of strings"),
        ({"id": ""}, "not a workload's id"),
        ({"id": "x" * 254}, "253"),
        ({"payload": "x" * 300_000}, "256 KiB"),
        ({"payload": object()}, "no JSON form"),
        ({"command": ["\udcff"]}, "UTF-8"),
        ({"array": "0-9%0"}, "not a limit"),
        ({"array": {"indexes": "0-9", "limit": 2}}, "no field 'limit'"),
        ({"after": [{"id": "a", "when": "Done"}]}, "when"),
        ({"after": 7}, "not a workload's id"),
        ({"gates": "approval"}, "list of names"),
    ],
)
def test_one_invalid_workload_raises_at_once_and_none_is_sent(pool, workload, message):
    with pool.client() as client, pytest.raises(BerthError, match=message):
        client.submit_many([{"requests": CPU}, workload])
    assert pool.events("workloads") == []


def test_the_public_names_load_only_when_used():
    script = "import berth, sys; sys.exit('asyncio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    assert all(getattr(package, name).__doc__ for name in package.__all__)
