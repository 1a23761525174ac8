"""What the owner of a Job sees."""

import pytest

from berth.executors.settings import ExecutorSettings
from berth.model.quantity import Resources
from tests.backends.contract import serving
from tests.integrations.kubernetes.lab import PRIORITY, SPOT
from tests.support.kubernetes import MANIFESTS, QUEUE_LABEL, Refusal, job
from tests.support.processes import eventually

MIN = "kueue.x-k8s.io/job-min-parallelism"


async def test_a_preempted_job_is_restored_and_resumes_on_another_flavor(pool, lab):
    await lab.configure(cpus=2)
    own = {"key": "own", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    pod = {"nodeSelector": {"disk": "ssd"}, "tolerations": [own]}
    low = lab.create("low", pods=4, annotations={MIN: "2"}, pod=pod)
    as_written = lab.namespace.job("low")["spec"]
    lab.kubelet.stubborn.add("low")
    async with serving(lab):
        first, _ = await lab.runs("low", 2)
        assert first["spec"]["nodeSelector"] == {"disk": "ssd", "spot": "yes"}
        assert first["spec"]["tolerations"][:2] == [own, SPOT]
        await pool.started(low)

        high = lab.create("high", pods=2, labels={PRIORITY: "high"})
        await lab.says("high", "AwaitingVictims")
        await eventually(lambda: lab.namespace.job("low")["status"].get("terminating") == 2)
        assert not await pool.events("reports", type="workload.stopped")
        lab.kubelet.stubborn.clear()
        await lab.runs("high", 2)
        assert not lab.namespace.pods("low")
        assert lab.namespace.job("low")["spec"] == as_written
        assert "InQueuePreemption" in (await lab.event("low", "Evicted"))["message"]
        assert low in await lab.says("low", "InsufficientQuota")

        await lab.configure(cpus=4, flavor="reserved")
        pods = await lab.runs("low", 4)
        assert pods[0]["spec"]["nodeSelector"] == {"disk": "ssd", "reserved": "yes"}
        await lab.finish("low"), await lab.finish("high")
        await pool.decided("finished", low, outcome="Succeeded", attempt=2)
        await pool.decided("finished", high, outcome="Succeeded")


async def test_a_job_is_charged_what_its_pods_really_request(kubernetes, pool, lab):
    await lab.configure(cpus=20)
    name = lab.namespace.name
    limits = {"limits": [{"type": "Container", "default": {"cpu": "300m", "memory": "1Gi"}}]}
    for version, kind, fields in [
        ("v1", "LimitRange", {"spec": limits}),
        ("node.k8s.io/v1", "RuntimeClass", {"handler": "a", "overhead": {"podFixed": {"cpu": 1}}}),
        ("scheduling.k8s.io/v1", "PriorityClass", {"value": 77}),
    ]:
        lab.namespace.create(
            {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields
        )
    containers = [
        {"name": "a", "image": "none"},
        {"name": "b", "image": "none", "resources": {"limits": {"cpu": 2}}},
    ]
    pod = {"containers": containers, "runtimeClassName": name, "priorityClassName": name}
    id = lab.create("a", pod=pod)
    async with serving(lab):
        admitted = await pool.decided("admitted", id, priority=77)
        spec = (await lab.runs("a"))[0]["spec"]
    parts = [spec["overhead"], *(each["resources"]["requests"] for each in spec["containers"])]
    real = {key: sum(Resources.parse(p).get(key, 0) for p in parts) for key in ("cpu", "memory")}
    assert Resources.parse(admitted["podSets"][0]["requests"]) == real


async def test_a_refused_job_says_why_and_goes_on_once_that_is_mended(pool, lab):
    await lab.configure()
    async with serving(lab):
        lab.create("lost", queue="later")
        lab.create("wrong", queue="later", annotations={MIN: "many"})
        assert "no queue or alias 'later'" in await lab.says("lost", "UnknownQueue")
        assert (await lab.event("lost", "UnknownQueue"))["type"] == "Warning"
        assert "job-min-parallelism is 'many'" in await lab.says("wrong", "Invalid")

        await lab.configure(queue="later")
        await lab.runs("lost")
        lab.namespace.patch("wrong", {"metadata": {"annotations": {MIN: None}}})
        await lab.runs("wrong")
    assert len(await pool.events("decisions", type="workload.rejected")) == 1


async def test_an_edit_replaces_the_workload(pool, lab):
    await lab.configure(cpus=2)
    async with serving(lab):
        id = lab.create("a", pods=3)
        await lab.says("a", "ExceedsMaxQuota")
        lab.namespace.patch("a", {"spec": {"parallelism": 1}})
        await pool.decided("finished", id, outcome="Cancelled")
        await pool.started(f"{id}-1")

        lab.namespace.patch("a", {"spec": {"parallelism": 3}})
        await pool.decided("finished", f"{id}-1", outcome="Cancelled")
        await pool.decided("queued", f"{id}-2")
        assert lab.namespace.job("a")["spec"]["suspend"] and not lab.namespace.pods("a")


async def test_a_job_that_was_edited_after_its_admission_does_not_use_it(pool, lab):
    await lab.configure(cpus=2, paused=True)
    async with serving(lab):
        id = lab.create("a", parallelism=1, completions=3)
        await pool.decided("queued", id)
    await lab.configure(cpus=2)
    await pool.decided("admitted", id)
    lab.namespace.patch("a", {"spec": {"parallelism": 3}})
    async with serving(lab):
        await lab.says("a", "ExceedsMaxQuota")
    assert await lab.starts("a") == 0


async def test_a_cancelled_or_overdue_job_stays_suspended_until_it_is_asked_for(pool, lab):
    await lab.configure(cpus=1)
    async with serving(lab):
        slow = lab.create("slow", labels={"kueue.x-k8s.io/max-exec-time-seconds": "1"})
        large = lab.create("large", pods=2)
        await pool.decided("queued", large)
        await pool.send({"type": "workload.cancelled", "id": large})
        assert "was cancelled" in await lab.says("large", "Ended")
        await lab.says("slow", "Ended")
        assert (await pool.decided("evicted", slow))["reason"] == "RuntimeExceeded"
    await lab.configure(cpus=3)
    async with serving(lab):
        lab.namespace.patch("large", {"metadata": {"annotations": {"berth/ended": None}}})
        await pool.started(f"{large}-1")
        assert lab.namespace.job("slow")["spec"]["suspend"]
    assert len(await pool.events("decisions", type="workload.queued")) == 3


async def test_a_deleted_job_holds_its_quota_until_its_pods_are_gone(pool, lab):
    await lab.configure(cpus=1)
    async with serving(lab):
        first = lab.create("a", ttlSecondsAfterFinished=60)
        await pool.started(first)
        waiting = lab.create("b")
        await pool.decided("queued", waiting)
        lab.namespace.delete("b")
        await pool.decided("finished", waiting, outcome="Cancelled")

        lab.kubelet.stubborn.add("a")
        lab.namespace.delete("a")
        await lab.is_gone("a")
        second = lab.create("a")
        await lab.says("a", "AwaitingVictims")
        lab.kubelet.stubborn.clear()
        assert not (await pool.decided("finished", first, outcome="Cancelled")).get("forced")
        await pool.started(second)


async def test_what_happens_while_no_executor_runs_is_reported(pool, lab):
    await lab.configure(cpus=2)
    async with serving(lab):
        brief, remade = lab.create("brief", ttlSecondsAfterFinished=0), lab.create("remade")
        await pool.started(brief), await pool.started(remade)
        too_large = lab.create("too-large", pods=9)
        await pool.decided("queued", too_large)
    await lab.finish("brief")
    await eventually(lambda: "deletionTimestamp" in lab.namespace.job("brief")["metadata"])
    lab.namespace.delete("remade"), lab.namespace.delete("too-large")
    again = lab.create("remade")

    async with serving(lab):
        await pool.decided("finished", brief, outcome="Succeeded")
        await pool.decided("finished", remade, outcome="Cancelled")
        await pool.decided("finished", too_large, outcome="Cancelled")
        await lab.is_gone("brief")
        await pool.started(again)
        await lab.finish("remade", 137, "OOMKilled")
        end = await pool.decided("finished", again, exitCode=137, reason="OutOfMemory")
    assert end["message"].startswith("BackoffLimitExceeded")


async def test_a_job_that_is_deleted_during_its_eviction_goes(pool, lab, proxy):
    def delete_instead(seen):
        if seen.method == "PATCH":
            proxy.before = lambda seen: None
            lab.namespace.delete("a")

    await lab.configure(cpus=1)
    async with serving(lab):
        id = lab.create("a", ttlSecondsAfterFinished=60)
        await pool.started(id)
        proxy.before = delete_instead
        await pool.send({"type": "workload.cancelled", "id": id})
        await lab.is_gone("a")
        assert not (await pool.decided("finished", id)).get("forced")


async def test_a_job_that_runs_without_an_admission_is_suspended(pool, lab):
    await lab.configure(cpus=1)
    id = lab.create("eager", pods=2, suspend=False)
    other = job("other", "main", suspend=False)
    del other["metadata"]["labels"]
    lab.namespace.create(other)
    await lab.runs("eager", 2), await lab.runs("other")
    async with serving(lab):
        await lab.event("eager", "NotAdmitted")
        await lab.says("eager", "ExceedsMaxQuota")
        await lab.configure(cpus=2)
        await pool.started(id)
        assert all(pod["spec"]["nodeSelector"] for pod in await lab.runs("eager", 2))
    assert "annotations" not in lab.namespace.job("other")["metadata"]
    assert await lab.starts("other") == 1


async def test_a_job_that_loses_its_label_is_let_go(pool, lab):
    await lab.configure(cpus=1)
    async with serving(lab):
        id = lab.create("a", pods=2)
        await pool.decided("queued", id)
        lab.namespace.patch("a", {"metadata": {"labels": {QUEUE_LABEL: None}}})
        await pool.decided("finished", id, outcome="Cancelled")
        await eventually(lambda: f"{id}-1" in str(lab.namespace.job("a")))
        lab.namespace.patch("a", {"metadata": {"labels": {QUEUE_LABEL: "main"}}})
        await pool.decided("queued", f"{id}-1")


async def test_a_copied_or_garbled_record_counts_for_nothing(pool, lab):
    await lab.configure(cpus=2)
    lab.scope = None
    async with serving(lab):
        await pool.started(lab.create("a"))
        copied = lab.namespace.job("a")["metadata"]["annotations"]
        garbled = {"berth/attempt": '{"x":' + "[" * 100_000, "berth/workload": "?"}
        copy = lab.create("copy", pods=2, suspend=False, annotations=copied)
        await pool.started(lab.create("garbled", annotations=garbled))
        assert copy in await lab.says("copy", "InsufficientQuota")
        assert lab.namespace.job("copy")["spec"]["suspend"] and await lab.starts("a") == 1


async def test_in_a_pool_that_places_work_the_cluster_is_one_node(pool, lab):
    await lab.configure(placement="Pack")
    capacity = Resources.parse({"cpu": 8})
    lab.executor = ExecutorSettings(
        "kubernetes", "default", None, "east", capacity, {"spot": "yes"}
    )
    async with serving(lab):
        id = lab.create("a")
        assert (await pool.decided("admitted", id))["podSets"][0]["nodes"] == {"east": 1}
        assert "berth/executor" not in str((await lab.runs("a"))[0]["spec"])


async def test_the_policy_lets_only_the_executor_resume_a_job(kubernetes, pool, lab):
    def is_denied():
        try:
            kubernetes.create(job("eager", "main", suspend=False), lab.namespace.name, dryRun="All")
        except Refusal as refusal:
            return "needs `suspend: true`" in str(refusal)

    await lab.configure()
    policies = kubernetes.apply(MANIFESTS / "policy.yaml")
    try:
        await eventually(is_denied)
        id = lab.create("a", parallelism=1, completions=2)
        with pytest.raises(Refusal, match="suspend: true"):
            lab.namespace.patch("a", {"spec": {"suspend": False}})
        async with serving(lab):
            await pool.started(id)
            for patch in (
                {"spec": {"parallelism": 2}},
                {"metadata": {"labels": {QUEUE_LABEL: None}}},
            ):
                with pytest.raises(Refusal, match="Suspend the Job before"):
                    lab.namespace.patch("a", patch)
            # As `kubectl apply` of the same manifest does.
            lab.namespace.patch("a", {"spec": {"suspend": True}})
            await pool.started(id, attempt=2)
    finally:
        for policy in policies:
            kubernetes.delete(policy)
        await eventually(lambda: not is_denied())


def test_the_example_deployment_is_valid(kubernetes):
    assert kubernetes.apply(MANIFESTS / "executor.yaml", dryRun="All", fieldValidation="Strict")
