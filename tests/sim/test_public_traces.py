"""Published results on real traces."""

import pytest

from berth.importers.traces.formats import read_source
from berth.importers.traces.node_lists import read_nodes
from berth.model.resources import NVIDIA_GPU
from berth.sim.virtual import simulate
from berth.wire.config import parse_config
from tests.support.auditor import audit

pytestmark = pytest.mark.slow


def audited(source, config, out, *, drained):
    played = simulate(source, config, out, title="")
    with (out / "decisions.jsonl").open() as decisions, (out / "events.jsonl").open() as events:
        audit(decisions, events, drained=drained)
    return played


def kth(public_data, out, strategy="BestEffortFIFO", **settings):
    queue = {"queueingStrategy": strategy, "quotas": [{"flavor": "f", "nominal": {"cpu": 100}}]}
    config = parse_config({"queues": {"default": queue}, "settings": settings})
    source = read_source(public_data / "KTH-SP2-1996-2.1-cln.swf.gz")
    pool = audited(source, config, out, drained=True).run.summary.pool
    assert (pool.outcomes, pool.total_evictions) == ({"Succeeded": 28_467}, 0)
    return pool.time_to_admission_ms.mean / 1000, pool.mean_bounded_slowdown


def test_first_come_first_served_on_the_kth_log(public_data, tmp_path):
    wait, slowdown = kth(public_data, tmp_path, "StrictFIFO")
    assert (round(wait, 1), round(slowdown, 1)) == (353_949.9, 6818.3)


def test_easy_backfilling_on_the_kth_log(public_data, tmp_path):
    figures = kth(public_data, tmp_path, reserveAfterSeconds=0)
    assert figures == pytest.approx((6837.5, 92.7), rel=0.01)


def test_shortest_first_backfilling_on_the_kth_log(public_data, tmp_path):
    _, slowdown = kth(public_data, tmp_path, reserveAfterSeconds=0, backfillOrder="ShortestFirst")
    assert slowdown == pytest.approx(69.4, rel=0.01)


def test_the_shortest_estimate_first_on_the_kth_log(public_data, tmp_path):
    queue = {"lineOrder": "ShortestEstimate", "quotas": [{"flavor": "f", "nominal": {"cpu": 100}}]}
    source = read_source(public_data / "KTH-SP2-1996-2.1-cln.swf.gz")
    config = parse_config({"queues": {"default": queue}})
    pool = audited(source, config, tmp_path, drained=True).run.summary.pool
    waits = pool.time_to_admission_ms
    assert (pool.outcomes, pool.total_evictions) == ({"Succeeded": 28_467}, 0)
    assert pool.mean_bounded_slowdown <= 45
    assert waits.mean <= 5_000_000
    assert waits.max <= 393_000_000


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("name", ["default", "gpuspec33"])
def test_the_gpu_trace_is_placed_within_every_rule(public_data, tmp_path, name, at_once):
    source = read_source(public_data / f"openb_pod_list_{name}.csv", at_once=at_once)
    source.nodes = read_nodes(public_data / "openb_node_list_all_node.csv")
    run, engine = audited(source, source.config, tmp_path, drained=False)
    if not at_once:
        left = [workload.id for workload in engine.view.workloads()]
        assert left == ([] if name == "default" else ["openb-pod-1639"])
        assert run.summary.pool.outcomes == {"Succeeded": 7255 - len(left)}
    elif name == "default":
        pool = engine.view.pool()
        assert pool.allocated[NVIDIA_GPU] >= 0.95 * pool.capacity[NVIDIA_GPU]
