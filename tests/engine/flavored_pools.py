"""Random pools in which bursts of work use up one flavor after another."""

import random

from tests.engine.harness import GPU, Pool, queue, stats, submission


def flavored(seed):
    rng, pool, placing = random.Random(seed), Pool(), seed % 2
    queues = {}
    for n in range(6):
        quotas = [
            {"flavor": flavor, "nominal": {resource: rng.randint(0, 5)}}
            for resource, flavors in (("cpu", "xyz"), (GPU, "uv"))
            for flavor in rng.sample(flavors, len(flavors))
        ]
        within, reclaim = rng.choices(["Never", "LowerPriority"], [3, 1], k=2)
        cohort = rng.choice(["all", "all", "some"])
        fungibility = {
            "whenCanBorrow": rng.choice(["MayStopSearch", "MayStopSearch", "TryNextFlavor"]),
            "whenCanPreempt": rng.choice(["MayStopSearch", "TryNextFlavor"]),
        }
        more = {"quotas": quotas, "flavorFungibility": fungibility}
        queues[f"q{n}"] = queue(cohort, within=within, reclaim=reclaim, more=more)
    pool.apply(
        queues,
        cohorts={"all": {}, "some": {"parent": "all"}},
        flavors={flavor: {"nodeLabels": {"zone": flavor}} for flavor in "xyz"} | {"u": {}, "v": {}},
        placement="Pack" if placing else "None",
        fairSharing=seed % 3 == 0,
        evictionGraceSeconds=rng.choice([0, 30]),
        reserveAfterSeconds=None,
    )
    if placing:
        pool.send(*(stats(z, cpu=rng.randint(8, 20), gpu=9, labels={"zone": z}) for z in "xyz"))
    for burst in range(6):
        admitted = [d for d in pool.decisions if d["type"] == "workload.admitted"]
        ends = [
            {"type": "workload.completed", "id": each["id"], "attempt": each["attempt"]}
            for each in rng.sample(admitted, len(admitted) // 2)
        ]
        arrivals = [
            submission(
                f"w{burst}.{n}",
                rng.choice(list(queues)),
                cpu=rng.randint(1, 3),
                gpu=rng.choice([None, None, 1]),
                priority=rng.randrange(3),
            )
            for n in range(20)
        ]
        pool.send(*ends, *arrivals, at=20 * burst)
    return pool
