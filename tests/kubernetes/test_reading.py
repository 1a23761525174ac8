"""What a Job asks of Berth. No cluster is needed."""

import json

import msgspec
import pytest

from berth.executors.kubernetes.objects import Job, LimitRange, PriorityClass, RuntimeClass
from berth.executors.kubernetes.reading import Defaults, InvalidJob, read_job
from berth.model.quantity import Resources
from berth.model.topology import Slice, Topology
from berth.wire.codec import encode
from tests.support.kubernetes import job

MIN = "kueue.x-k8s.io/job-min-parallelism"
FOLLOW = "kueue.x-k8s.io/job-completions-equal-parallelism"
RUNTIME = "kueue.x-k8s.io/max-exec-time-seconds"
HOST = "kubernetes.io/hostname"
LAYERS = json.dumps([{"topology": "rack", "size": 4}, {"topology": HOST, "size": "2"}])
TOPOLOGY = {
    "required": "required-topology",
    "preferred": "preferred-topology",
    "anywhere": "unconstrained-topology",
    "level": "slice-required-topology",
    "size": "slice-size",
    "layers": "slice-required-topology-constraints",
}


def limit_range(name, **limit):
    document = {"metadata": {"name": name}, "spec": {"limits": [{"type": "Container", **limit}]}}
    return msgspec.convert(document, LimitRange)


def priority_class(name, value, **more):
    return msgspec.convert({"metadata": {"name": name}, "value": value, **more}, PriorityClass)


def read(manifest, **defaults):
    manifest["metadata"]["namespace"] = "lab"
    return read_job(msgspec.convert(manifest, Job), "id", Defaults(**defaults))


def requests_of(pod, **defaults):
    return read(job("a", "q", pod=pod), **defaults).pod_sets[0].requests


def asking(sidecar=False, limits=(), **requests):
    resources = {"requests": requests, "limits": dict(limits)}
    return {"resources": resources, "restartPolicy": "Always" if sidecar else None}


def test_a_job_is_one_pod_set_in_its_namespace():
    wanted = {"key": "zone", "operator": "In", "values": ["a"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [wanted]}]}
    pod = {
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "spot", "operator": "Exists", "tolerationSeconds": 5}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
    }
    manifest = job("train", "q", pods=4, pod=pod, labels={RUNTIME: "60"}, annotations={MIN: "2"})
    assert json.loads(encode(read(manifest))) == {
        "type": "workload.submitted",
        "id": "id",
        "queue": "q",
        "namespace": "lab",
        "name": "train",
        "maxRuntimeSeconds": 60,
        "podSets": [
            {
                "count": 4,
                "minCount": 2,
                "requests": {"cpu": 1},
                "nodeSelector": {"disk": "ssd"},
                "tolerations": [{"key": "spot", "operator": "Exists"}],
                "nodeAffinity": [[wanted]],
            }
        ],
    }


@pytest.mark.parametrize(
    ("parallelism", "completions", "pods"), [(5, 2, 2), (2, 5, 2), (3, None, 3)]
)
def test_it_asks_for_the_pods_that_run_at_once(parallelism, completions, pods):
    manifest = job("a", "q", parallelism=parallelism, completions=completions)
    assert read(manifest).pod_sets[0].count == pods


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({"containers": [asking(cpu="500m"), asking(cpu=1, memory="1Gi")]}, "cpu 1.5, memory 1Gi"),
        ({"containers": [asking(cpu=1, limits={"cpu": 2, "a/gpu": 1})]}, "a/gpu 1, cpu 1"),
        ({"containers": [asking(cpu=0, limits={"cpu": 2})]}, ""),
        (
            {"containers": [asking(cpu=1, memory=9)], "initContainers": [asking(cpu=4, memory=1)]},
            "cpu 4, memory 9",
        ),
        (
            {"containers": [asking(cpu=1)], "initContainers": [asking(True, cpu=2), asking(cpu=4)]},
            "cpu 6",
        ),
        (
            {"containers": [asking(cpu=3)], "initContainers": [asking(cpu=4), asking(True, cpu=2)]},
            "cpu 5",
        ),
        (
            {"containers": [asking(cpu=1, memory=5)], "resources": {"requests": {"cpu": 3}}},
            "cpu 3, memory 5",
        ),
        (
            {"containers": [asking(cpu=1)], "resources": {"limits": {"cpu": 3, "memory": 7}}},
            "cpu 1, memory 7",
        ),
        ({"containers": [asking(cpu=1)], "overhead": {"cpu": "250m"}}, "cpu 1.25"),
    ],
)
def test_a_pods_requests_add_up_as_in_kubernetes(pod, expected):
    assert str(requests_of(pod)) == expected


def test_limit_ranges_fill_in_what_each_container_leaves_out():
    ranges = [
        limit_range("b", defaultRequest={"cpu": 9, "memory": 10}),
        limit_range("a", defaultRequest={"cpu": "100m"}, default={"cpu": 5}),
    ]
    pod = {"containers": [asking(), asking(memory=1), asking(limits={"cpu": 2})]}
    assert requests_of(pod, limit_ranges=ranges) == Resources.parse({"cpu": 2.2, "memory": 21})


def test_a_runtime_class_adds_its_overhead():
    document = {"metadata": {"name": "kata"}, "overhead": {"podFixed": {"memory": "120Mi"}}}
    classes = [msgspec.convert(document, RuntimeClass)]
    requests = requests_of({"runtimeClassName": "kata"}, runtime_classes=classes)
    assert str(requests) == "cpu 1, memory 120Mi"


@pytest.mark.parametrize(
    ("label", "of_pod", "expected"),
    [
        ("urgent", "high", ("urgent", None)),
        (None, "high", (None, 30)),
        (None, "only-in-berth", ("only-in-berth", None)),
        (None, None, (None, 10)),
    ],
)
def test_the_label_goes_before_the_pods_priority_class(label, of_pod, expected):
    classes = [priority_class("high", 30), priority_class("usual", 10, globalDefault=True)]
    labels = {"kueue.x-k8s.io/priority-class": label} if label else {}
    pod = {"priorityClassName": of_pod} if of_pod else {}
    submitted = read(job("a", "q", labels=labels, pod=pod), priority_classes=classes)
    assert (submitted.priority_class, submitted.priority) == expected


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (job("a", ""), "queue-name is empty"),
        (job("a", "q", parallelism=0), "runs no pods"),
        (job("a", "q", pods=200_000), "count"),
        (job("a", "q", pods=2, annotations={MIN: "3"}), "from 1 to 2"),
        (job("a", "q", pods=2, annotations={MIN: "²"}), "from 1 to 2"),
        (job("a", "q", pods=2, annotations={MIN: "1", FOLLOW: "true"}), "needs an Indexed Job"),
        (job("a", "q", labels={RUNTIME: "1h"}), "max-exec-time-seconds is '1h'"),
        (job("a", "q", pod={"runtimeClassName": "kata"}), "no RuntimeClass kata"),
        (job("a", "q", requests={"cpu": "1e30"}), "cpu: .* over the limit"),
        (job("a", "q", requests={f"a/r{n}": 1 for n in range(129)}), "128"),
        (job("a", "q", pod={"nodeSelector": {"a": "b" * 1_046_000}}), "about 1 MiB"),
    ],
)
def test_a_job_that_cannot_be_queued_is_told_why(manifest, message):
    with pytest.raises(InvalidJob, match=message):
        read(manifest)


def with_topology(pods=8, obstacle=None, **annotations):
    manifest = job("a", "q", pods=pods)
    manifest["metadata"]["namespace"] = "lab"
    named = {f"kueue.x-k8s.io/podset-{TOPOLOGY[key]}": text for key, text in annotations.items()}
    manifest["spec"]["template"]["metadata"] = {"annotations": named}
    submitted = read_job(msgspec.convert(manifest, Job), "id", Defaults(), None, obstacle)
    return submitted.pod_sets[0].topology


@pytest.mark.parametrize(
    ("annotations", "topology"),
    [
        ({}, None),
        ({"anywhere": "false"}, None),
        ({"anywhere": "true"}, Topology()),
        ({"required": "block", "preferred": HOST}, Topology("block", "node")),
        ({"level": HOST, "size": "4"}, Topology(slices=(Slice("node", 4),))),
        (
            {"required": "block", "layers": LAYERS},
            Topology("block", slices=(Slice("rack", 4), Slice("node", 2))),
        ),
    ],
)
def test_kueues_annotations_become_a_topology(annotations, topology):
    assert with_topology(**annotations) == topology


@pytest.mark.parametrize(
    ("annotations", "problem"),
    [
        ({"required": ""}, "required-topology names no level"),
        ({"anywhere": "yes"}, "must be true or false"),
        ({"anywhere": "true", "required": "rack"}, "contradicts"),
        ({"level": "rack"}, "give both"),
        ({"level": "rack", "size": "two"}, "give a number of pods"),
        ({"level": "rack", "size": "3"}, "slices of 3 do not divide"),
        ({"level": "rack", "size": "0"}, "size"),
        ({"layers": "rack=4"}, "Write it like"),
        ({"layers": '[{"topology": "rack", "sizes": [1, 7]}]'}, "missing required field `size`"),
        ({"layers": LAYERS, "size": "2"}, "remove those"),
    ],
)
def test_a_bad_topology_is_explained(annotations, problem):
    with pytest.raises(InvalidJob, match=problem):
        with_topology(**annotations)


def test_a_demand_is_never_ignored_where_berth_does_not_choose_nodes():
    assert with_topology(obstacle="it is so", preferred="rack") is None
    assert with_topology(1, obstacle="it is so", required="rack") is None
    for demand in {"required": "rack"}, {"level": "rack", "size": "2"}, {"layers": LAYERS}:
        with pytest.raises(InvalidJob, match="cannot be met, since it is so"):
            with_topology(obstacle="it is so", **demand)
