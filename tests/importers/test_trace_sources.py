"""What each kind of source means, and the known facts of the public traces."""

from collections import Counter
from decimal import Decimal

import pytest

from berth.importers.traces.formats import read_source
from berth.importers.traces.node_lists import read_nodes
from berth.importers.traces.peak import peak_usage, total_requests
from berth.model.errors import BerthError
from berth.model.resources import NVIDIA_GPU
from berth.model.topology import Slice, Topology

XDMOD_COLUMNS = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,"
    "elapsed,exitcode,state,nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "source").write_text(text)
        return read_source(tmp_path / "source", **options)

    return read


def shape(job):
    return [(pods.count, str(pods.requests)) for pods in job.submission.pod_sets]


def counts(source):
    return {cause: count for cause, (count, _) in source.skipped.causes.items()}


def seconds_of(source, resource):
    return Decimal(sum(total_requests(job)[resource] * job.run for job in source.jobs)) / 10**6


def span(source):
    return (source.jobs[-1].time - source.jobs[0].time) / 1000


def recorded_wait(source):
    waits = [job.recorded_start - job.time for job in source.jobs]
    return round(sum(waits) / len(waits) / 1000, 1)


def swf_row(job, submit, run, allocated, requested, limit):
    return f"{job} {submit} 0 {run} {allocated} -1 -1 {requested} {limit}" + " -1" * 9 + "\n"


def test_swf(read):
    rows = [(1, 9, 100, 4, 2, 60), (2, 5, 30, 3, -1, -1), (3, 9, 0, 1, 1, 9), (4, 9, 5, -1, -1, 9)]
    text = "; MaxProcs: 8\n" + ";note\n".join(swf_row(*row) for row in rows)
    source = read(text)
    assert [
        (job.submission.id, job.time, job.run, job.submission.max_runtime_seconds, shape(job))
        for job in source.jobs
    ] == [("2", 5000, 30_000, None, [(1, "cpu 3")]), ("1", 9000, 60_000, 60, [(1, "cpu 2")])]
    assert counts(source) == {"with no run time": 1, "with no processors": 1}
    assert source.config.queues["default"].quotas[0].nominal == {"cpu": 8000}
    assert shape(read(text, on_nodes=True).jobs[0]) == [(3, "cpu 1")]


SACCT = """\
JobID|JobName|Account|Submit|Elapsed|Timelimit|NNodes|NCPUS|ReqMem|AllocTRES
1|a|b "c|phys|2024-03-01T00:00:00|1-00:00:30|1-00:00:00|2|5|8G|gres/gpu:a100=4,gres/gpu=4,mem=8G
1.batch|batch|phys|2024-03-01T00:00:00|1-00:00:30||1|3||cpu=3
2_1|x|chem|2024-03-01T00:00:01|01:05|UNLIMITED|1|2|1Gc|gres/gpu:a=1,gres/gpu:b=2
2_[2-9]|x|chem|2024-03-01T00:00:01|00:00:00|10:00|1|2|1Gc|
3|x|chem|2024-03-01T00:00:02|00:00:00|Partition_Limit|1|2||
4|x|chem|2024-03-01T00:00:03|00:00:09|30|1|2|2147484672Mn|
4|x|chem|2024-03-01T00:00:03|00:00:09|30|1|2|2147484672Mn|
4|x|chem|2024-03-01T00:09:00|00:00:07|30|1|1.50K||
"""


def test_sacct(read):
    source = read(SACCT)
    both = "memory 4Gi, nvidia.com/gpu 2"
    assert [
        (job.submission.id, job.run / 1000, job.submission.max_runtime_seconds, shape(job))
        for job in source.jobs
    ] == [
        ("1", 86430, 86430, [(1, f"cpu 3, {both}"), (1, f"cpu 2, {both}")]),
        ("2_1", 65, None, [(1, "cpu 2, memory 2Gi, nvidia.com/gpu 3")]),
        ("4", 9, 1800, [(1, "cpu 2, memory 2Gi")]),
        ("4#2", 7, 1800, [(1, "cpu 1536")]),
    ]
    assert sorted(counts(source).values()) == [1, 1, 1, 1]
    quotas = {name: queue.quotas[0].nominal["cpu"] for name, queue in source.config.queues.items()}
    assert quotas == {"chem": 771_000, "phys": 770_000}


def test_sacct_with_columns_in_place_of_a_header(read):
    header, _, rows = SACCT.partition("\n")
    columns = header.replace("JobName", "jobname%40").split("|")
    assert read(rows, columns=columns).jobs == read(SACCT).jobs == read(SACCT, columns=columns).jobs
    with pytest.raises(BerthError, match="names 6 columns, but the rows have 11"):
        read(rows, columns=["jobid", "submit", "elapsed", "ncpus", "user", "state"])


def test_plain_csv(read):
    source = read(
        "id,queue,class,user,priority,submit,start,end,limit,pods,cpu,memory,gpu,comment\n"
        'a,lab,big,ann,-5,10,20,80,1h30m,4,500m,16Gi,0.5,"two\nlines"\n'
        "b,lab,,,,10,,,,,1,,,\n"
        "c,lab,,,,10,20,30,,,-1,,,\n"
        "Total,,,,,30,40,110,,,9\n"
    )
    (job,) = source.jobs
    asked = job.submission
    assert (asked.queue, asked.class_, asked.user, asked.priority) == ("lab", "big", "ann", -5)
    assert (job.time, job.run, asked.max_runtime_seconds) == (10_000, 60_000, 5400)
    assert shape(job) == [(4, "cpu 0.5, memory 16Gi, nvidia.com/gpu 0.5")]
    assert [line for _, line in source.skipped.causes.values()] == [4, 5, 6]


@pytest.mark.parametrize(
    ("text", "user"),
    [
        ("submit,runtime,cpu,Username\n0,1,1,ann\n", "ann"),
        ("submit,runtime,cpu,user_id,user\n0,1,1,7,ann\n", "ann"),
        ("submit,runtime,cpu,user_id,User Name\n0,1,1,7,ann\n", "ann"),
        ("JobID|UID|Submit|Elapsed|NCPUS\n1|7|2026-01-01T00:00:00|00:01:00|1\n", "7"),
        ("JobID|UID|User|Submit|Elapsed|NCPUS\n1|7|ann|2026-01-01T00:00:00|00:01:00|1\n", "ann"),
    ],
)
def test_a_user_is_a_name_or_else_a_number(read, text, user):
    assert [job.submission.user for job in read(text).jobs] == [user]


def test_at_once_keeps_every_row_in_file_order(read):
    jobs = read("id,submit,runtime,limit,cpu\nb,9,,5,1\na,3,1,5,1\n", at_once=True).jobs
    assert [(j.submission.id, j.time, j.run, j.submission.max_runtime_seconds) for j in jobs] == [
        ("b", 0, None, None),
        ("a", 0, None, None),
    ]


TOPOLOGY = """\
topology:
  levels:
  - {name: block, count: 2, nodeLabel: block}
  - {name: rack, count: 2, nodeLabel: rack}
  - {name: node, count: 3, nodeLabel: kubernetes.io/hostname, capacity: {cpu: "8"}}
resourceFlavor: {name: tas, nodeLabel: group, topologyName: t}
cohorts:
- className: c
  count: 1
  queuesSets:
  - className: cq
    count: 1
    nominalQuota: "96"
    workloadsSets:
    - count: 2
      creationIntervalMs: 10
      workloads:
      - {className: near, request: 2, podCount: 4, tasLevel: rack, tasConstraint: required}
      - {className: any, request: 2, podCount: 4, tasLevel: rack, tasConstraint: preferred}
      - {className: one, request: 2, podCount: 4}
      - {className: cut, request: 2, podCount: 6, tasLevel: kubernetes.io/hostname,
         tasConstraint: balanced, sliceSize: 3}
"""


def test_generator_with_a_topology(read):
    source = read(TOPOLOGY)
    assert [job.time for job in source.jobs] == [10, 20, 30, 40, 50, 60, 70, 80]
    assert [
        (j.submission.id, j.submission.pod_sets[0].topology, shape(j)) for j in source.jobs[4:]
    ] == [
        ("cq-0-0-c-0/near-0-1-0", Topology(required="rack"), [(4, "cpu 2")]),
        ("cq-0-0-c-0/any-0-1-1", Topology(preferred="rack"), [(4, "cpu 2")]),
        ("cq-0-0-c-0/one-0-1-2", None, [(1, "cpu 2")]),
        ("cq-0-0-c-0/cut-0-1-3", Topology(slices=(Slice("node", 3),)), [(6, "cpu 2")]),
    ]
    assert source.config.settings.topology_levels == ("block", "rack", "node")
    assert list(Counter(node.labels["rack"] for node in source.nodes).values()) == [3] * 4
    assert str(source.nodes[0].capacity) == "cpu 8, memory 256Gi"
    assert source.config.flavors["tas"].node_labels.items() <= source.nodes[0].labels.items()
    assert not source.notes
    flat = read(TOPOLOGY[TOPOLOGY.index("cohorts") :])
    assert {job.submission.pod_sets[0].topology for job in flat.jobs} == {None}
    assert ["without a topology" in note for note in flat.notes] == [True] * 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nominalQuota", "nominalQuote", r":11: cohorts\[0\].queuesSets\[0\]: .*nominalQuote"),
        ('"96"', "lots", ":13: .*not an amount"),
        ("- count: 2", "- count: 5000000", "20,000,000 workloads, over the limit"),
        ("sliceSize: 3", "sliceSize: 4", r":21: .*workloads\[3\]: `sliceSize` does not divide"),
        ("nodeLabel: rack", "nodeLabel: block", "topology: give each level its own"),
        ("count: 3", "count: 3000000", "nodes, over the limit"),
    ],
)
def test_a_bad_generator_says_where(read, old, new, message):
    with pytest.raises(BerthError, match=message):
        read(TOPOLOGY.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sn,cpu_milli,memory_mib\na,1,1\na,1,1\n", ":3: a is listed twice"),
        ("sn,cpu_milli,memory_mib\na,1,1\nb,x,1\n", r"cpu_milli is not a number \(line 3\)"),
        ('{"type": "node.removed", "node": "a"}\n', ":1: .*only node.stats"),
        ("nothing\n", "no nodes found"),
    ],
)
def test_a_bad_node_is_an_error(text, message, tmp_path):
    (tmp_path / "nodes").write_text(text)
    with pytest.raises(BerthError, match=message):
        read_nodes(tmp_path / "nodes")


def test_facts_of_the_kth_log(public_data):
    source = read_source(public_data / "KTH-SP2-1996-2.1-cln.swf.gz")
    assert len(source.jobs) == 28_467
    assert counts(source) == {"with no run time": 8, "with no processors": 1}
    assert len({job.submission.user for job in source.jobs}) == 214
    assert seconds_of(source, "cpu") == 2_005_181_934
    assert (source.jobs[0].time, span(source)) == (599_850_000, 28_763_768)
    assert recorded_wait(source) == 15_291.2
    assert "Lars Malinowsky" in source.credit


@pytest.mark.parametrize(("name", "constrained"), [("default", 0), ("gpuspec33", 2388)])
def test_facts_of_the_pod_lists(public_data, name, constrained):
    file = public_data / f"openb_pod_list_{name}.csv"
    source = read_source(file)
    assert (len(source.jobs), len(source.skipped)) == (7255, 897)
    assert seconds_of(source, "cpu") == Decimal("2506537593.492")
    assert seconds_of(source, NVIDIA_GPU) == Decimal("185294426.97")
    assert (span(source), recorded_wait(source)) == (12_901_761, 61.3)
    assert peak_usage(source.jobs)[NVIDIA_GPU] == 65_590
    every = read_source(file, at_once=True).jobs
    gpus = [total_requests(job)[NVIDIA_GPU] for job in every]
    assert (len(gpus), sum(gpus), gpus.count(0)) == (8152, 6_086_800, 1088)
    assert sum(0 < amount < 1000 for amount in gpus) == 3078
    assert sum(bool(job.submission.pod_sets[0].node_affinity) for job in every) == constrained


def test_facts_of_the_node_list(public_data):
    nodes = read_nodes(public_data / "openb_node_list_all_node.csv")
    total = sum((Counter(node.capacity) for node in nodes), Counter())
    assert (len(nodes), sum(NVIDIA_GPU in node.capacity for node in nodes)) == (1523, 1213)
    assert total == {
        "cpu": 125_514_000,
        "memory": (612_028_416 << 20) * 1000,
        NVIDIA_GPU: 6_212_000,
    }
    assert len({node.labels["gpu"] for node in nodes if node.labels}) == 7


def test_facts_of_the_slurm_log(public_data):
    source = read_source(public_data / "xdmod-pozidriv.sacct.gz", columns=XDMOD_COLUMNS.split(","))
    assert (len(source.jobs), counts(source)) == (10_673, {"with no run time": 1031})
    assert len(source.config.queues) == 7
    assert seconds_of(source, "cpu") == 259_143_395
    # From Eligible. From Submit, the mean wait is 6,067.4 s.
    assert (span(source), recorded_wait(source)) == (957_955, 6067.0)
    assert peak_usage(source.jobs)["cpu"] == 1_159_000


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("baseline", (5, 30, 15_000, 39_600, 60_000)),
        ("large-scale", (10, 1000, 50_000, 80_500, 3300)),
    ],
)
def test_facts_of_the_generator_files(public_data, name, facts):
    source = read_source(public_data / f"kueue-{name}.yaml")
    queues, jobs = source.config.queues, source.jobs
    cohorts = {queue.cohort for queue in queues.values()}
    assert (len(cohorts), len(queues), len(jobs), seconds_of(source, "cpu"), jobs[-1].time) == facts
    assert "cq-0-3-cohort-2" in queues
