"""The Python client through a server."""

import asyncio
import random
from datetime import UTC, datetime

import pytest

from berth import BerthError, BlockingClient, Client, Forbidden, NotFound, Refused
from tests.config.pool import node, scheduled_pool
from tests.server.served import CONFIG, ME, ServedPool, completed, served_pool
from tests.support.pools import write_topics
from tests.support.processes import wait_until
from tests.support.server import Server

GPU = {"requests": {"gpu": 1}}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with served_pool(tmp_path_factory) as pool:
        yield pool


def story(client, bus):
    """What each call gave or raised, without times."""

    def end(id, code):
        client.wait_admitted(id, timeout=60)
        write_topics(bus, reports=[(id, completed(id, code))])
        return client.wait(id, timeout=60)

    def admission(id):
        found = client.wait_admitted(id, timeout=60)
        return found.id, found.attempt, found.payload, found.user, found.index, found.pods()

    def listing(**filters):
        rows = client.workloads(prefix="s-", **filters)
        return [(w.id, w.state, w.reason, w.outcome, w.exit_code, w.requests) for w in rows]

    def explained(id):
        found = client.explain(id)
        return found.id, found.queue, found.state, found.reason, found.outcome, found.remedies

    calls = [
        lambda: client.submit(id="s-a", payload={"rate": 0.1}, **GPU),
        lambda: client.submit(id="s-a", payload={"rate": 0.1}, **GPU),
        lambda: client.submit(id="s-a"),
        lambda: admission("s-a"),
        lambda: client.submit_array(range(3), id="s-b", after="s-a", max_running=1, **GPU),
        lambda: client.submit_many(
            [{"id": "s-c", "queue": "nowhere"}, {"id": "s-d", "hold": True}]
        ),
        lambda: admission("s-b"),
        lambda: admission("s-c"),
        lambda: client.wait("s-d", timeout=0.1),
        lambda: client.reprioritize("s-d", 11),
        lambda: [explained(id) for id in ("s-a", "s-b", "s-b-1", "s-c", "s-d")],
        lambda: explained("s-nobody"),
        lambda: listing(),
        lambda: listing(state="waiting", fold=True, mine=True, queue="team/main"),
        lambda: listing(state="done"),
        lambda: listing(qeue="default"),
        lambda: [end(id, code) for id, code in (("s-a", 0), ("s-b-0", 0), ("s-b-1", 2))],
        lambda: client.cancel("s-b-2", "s-d"),
        lambda: client.wait_many(["s-d", "s-b", "s-c", "s-b-1", "s-d"], timeout=60),
        lambda: [admission(id) for id in ("s-a", "s-b-1")],
        lambda: admission("s-d"),
        lambda: admission("s-b"),
        lambda: listing(state=["failed", "rejected"], since=datetime(2001, 1, 1, tzinfo=UTC)),
        lambda: client.retry("s-b", new_id="s-e"),
        lambda: admission("s-e-1"),
        lambda: client.submit(id="s-c", **GPU),
        lambda: admission("s-c"),
        lambda: [d.type for d in client.decisions(0, follow=False) if d.id == "s-c"],
        lambda: list(client.decisions(follow=False)),
    ]
    told = []
    for call in calls:
        try:
            told.append(call())
        except (BerthError, TimeoutError) as error:
            told.append((type(error).__name__, str(error)))
    return told


def test_calls_give_the_same_as_on_the_bus(shared, tmp_path_factory, patient):
    with scheduled_pool(tmp_path_factory) as local:
        local.publish({"type": "config.applied", "config": CONFIG}, node("gpu-1", 1000))
        with BlockingClient(local.bus.address) as client:
            wait_until(lambda: local.json("nodes"))
            expected = story(client, local.bus)
    with shared.client(ME) as client:
        told = story(client, shared.bus)
    for through_the_server, on_the_bus in zip(told, expected, strict=True):
        assert through_the_server == on_the_bus
    assert told[2][0] == "Refused" and told[3][2] == {"rate": 0.1} and told[11][0] == "NotFound"
    assert [row[0] for row in told[22]] == ["s-b-1", "s-c"]
    assert told[18][1].unsuccessful == (1, 2)


async def test_the_server_comes_from_the_environment_unless_a_bus_is_given(shared, monkeypatch):
    for name, value in shared.server.env("bo").items():
        monkeypatch.setenv(name, value)
    async with Client() as client, Client(shared.bus.address) as on_the_bus:
        ids = [await each.submit(user="ada", **GPU) for each in (client, on_the_bus)]
        assert [(await client.wait_admitted(id)).user for id in ids] == ["bo", "ada"]
        with pytest.raises(BerthError, match="needs the bus"):
            await client.execute(print)
    with pytest.raises(BerthError, match="not both"):
        Client(shared.bus.address, server=shared.server.url)
    async with Client(token="wrong") as client:
        with pytest.raises(BerthError, match="token"):
            await client.wait("a", timeout=60)


def test_others_work_can_be_watched_but_not_read_or_touched(shared):
    with shared.client("ada") as ada, shared.client("bo") as bo:
        id = ada.submit(payload="secret", **GPU)
        assert [client.wait_admitted(id).payload for client in (ada, bo)] == ["secret", None]
        with pytest.raises(Refused) as caught:
            bo.cancel(id)
        assert caught.value.reason == "NotAllowed"
        with pytest.raises(Forbidden):
            list(bo.logs(id))
        shared.end(id)
        assert bo.wait(id).succeeded
        with pytest.raises(Forbidden):
            bo.retry(id)
        with pytest.raises(NotFound):
            bo.explain("nobody")

        barred = bo.submit(queue="closed"), *bo.submit_array(range(2), queue="closed")
        results = bo.wait_many(barred, timeout=60)
        assert {(result.outcome, result.reason) for result in results} == {
            ("Rejected", "NotAllowed")
        }
        with pytest.raises(BerthError, match="253"):
            bo.wait("x" * 254)


def test_a_tenants_work_goes_by_its_topic(shared):
    with shared.client("ada", tenant="blue") as client:
        assert client.submit(id="a", queue="blue", **GPU) == "blue/a"
        shared.end("blue/a", 1)
        assert client.retry("a", new_id="b") == "blue/b"
        assert client.wait_admitted("b", timeout=60).queue == "blue"
        assert [each.id for each in client.workloads()] == ["blue/b"]


async def test_thousands_of_waits_share_a_few_requests_and_hold_up_no_other_call(shared):
    async with Client(server=shared.server.url, token=shared.server.token("cy")) as client:
        ids = await client.submit_many({"hold": True} for _ in range(2200))
        singly, together = asyncio.gather(*map(client.wait, ids)), client.wait_many(ids)
        together = asyncio.ensure_future(together)
        for _ in range(12):  # Each leaves a poll that nobody waits for.
            with pytest.raises(TimeoutError):
                await client.wait("nobody", timeout=0.02)
        shuffled = random.Random(1).sample(ids, len(ids))
        for start in range(0, len(ids), 500):
            assert not (singly.done() or together.done())
            await client.cancel(*shuffled[start : start + 500])
        assert await singly == await together
        assert [(it.id, it.outcome) for it in await together] == [(id, "Cancelled") for id in ids]
        left = asyncio.ensure_future(client.wait("nobody"))
        await asyncio.sleep(0.05)
    with pytest.raises(BerthError, match="closed"):
        await left


def test_an_id_that_was_forgotten_runs_once_more_though_no_answer_came(
    berth, embedded_bus, tmp_path
):
    pool = ServedPool(berth, embedded_bus, tmp_path).furnish()
    pool.server.configure(CONFIG | {"settings": CONFIG["settings"] | {"idRetentionSeconds": 0}})
    with pool.client("ada") as client:
        client.submit(id="a", **GPU)
        pool.end("a")
        client.wait(client.submit(queue="nowhere"))
        pool.scheduler.stop()
        client.submit(id="a", payload=2, **GPU)
        with pytest.raises(TimeoutError):
            client.wait("a", timeout=0.5)
        berth.start("scheduler", bus=embedded_bus)
        assert client.wait_admitted("a", timeout=60).payload == 2
        pool.end("a", 5)
        assert client.wait("a").exit_code == 5
        kinds = [d.type for d in client.decisions(0, follow=False) if d.id == "a"]
        assert kinds.count("workload.queued") == 2


def test_a_command_runs_and_its_output_comes_back(berth, embedded_bus):
    server = Server(berth, embedded_bus, "--run", command="up")
    with BlockingClient(server=server.socket) as client:
        id = client.submit(requests={"cpu": 0.1}, command=["echo", "hello"])
        assert b"".join(each.data for each in client.logs(id, follow=True)) == b"hello\n"
        assert [(each.attempt, each.data) for each in client.logs(id)] == [(1, b"hello\n")]
    command = "submit", "--server", server.socket, "--cpu", "0.1", "-f", "--array", "1-2"
    result = berth.run(*command, "sh", "-c", "echo $BERTH_ARRAY_INDEX; exit 3", check=False)
    assert (result.stdout, result.returncode) == ("1\n2\n", 3)
