"""Uses all that Berth 0.1 documented of its Python API, as it did. Never edit it."""

import asyncio

from berth import (
    Admission,
    Attempt,
    BerthError,
    BlockingClient,
    Client,
    Decision,
    Interrupted,
    NotAdmitted,
    Result,
    WorkFailed,
    Workload,
)


async def work(attempt: Attempt) -> int | None:
    if attempt.id == "gives-back" and attempt.number == 1:
        raise Interrupted
    if attempt.id == "breaks":
        raise WorkFailed("no data", exit_code=7)
    if attempt.id == "long":
        try:
            await attempt.overdue()
        finally:
            print("stopped", attempt.stop_reason, attempt.deadline is not None)
    return attempt.payload["code"] if attempt.payload else None


async def run_work() -> None:
    async with Client() as client:
        executor = asyncio.create_task(client.execute(work, queues=["default"], name="mine"))
        await client.submit(id="long", requests={"cpu": "1500m"}, priority=5, max_retries=1)
        admission: Admission = await client.wait_admitted("long", timeout=60)
        pods, (pod,) = admission.pod_sets[0], admission.pods()
        print(admission.id, admission.attempt, admission.queue, admission.priority)
        print(pods.name, pods.count, pods.requests, pods.flavors, pod.rank, pod.pod_set, pod.node)
        workloads: list[Workload] = [
            {"id": "exits", "requests": {"cpu": 1}, "payload": {"code": 3}},
            {"id": "breaks", "pod_sets": [{"name": "a", "count": 1, "requests": {"cpu": 1}}]},
            {"id": "gives-back", "requests": {"cpu": 1}, "class_": "tries", "user": "ada"},
        ]
        ids = await client.submit_many(workloads)
        await client.submit(id="quick", requests={"cpu": "100m"})
        await client.wait("quick", timeout=60)
        await client.reprioritize("gives-back", 2)
        await client.cancel("long")
        for result in await client.wait_many(["long", *ids], timeout=60):
            print(result.id, result.outcome, result.succeeded, result.attempt, result.exit_code)
        executor.cancel()
        await asyncio.wait([executor])


asyncio.run(run_work())

with BlockingClient() as client:
    # A repeat of an id is ignored, and a rejection is a result.
    client.submit(id="quick", requests={"cpu": "100m"})
    print(client.wait("quick", timeout=60).outcome)
    rejected: Result = client.wait(client.submit(queue="nowhere"), timeout=60)
    print(rejected.outcome, rejected.reason)
    try:
        client.wait_admitted(rejected.id, timeout=60)
    except NotAdmitted as error:
        print("not admitted", error.result.outcome)
    try:
        client.submit(requsts={"cpu": 1})
    except BerthError:
        print("misspelt")
    try:
        client.wait("never", timeout=0.1)
    except TimeoutError:
        print("timed out")
    decisions: list[Decision] = list(client.decisions(from_seq=0, follow=False))
    print([each.seq for each in decisions] == list(range(1, len(decisions) + 1)))
    print([(each.type, each.fields["queue"]) for each in decisions if each.id == "breaks"])
