"""`berth simulate`, and `berth replay` of the folders that it writes."""

import json

import pytest

from berth.importers.traces.formats import read_source
from berth.importers.traces.node_lists import read_nodes
from berth.sim import what_if
from berth.sim.folder import verify_folder
from berth.sim.virtual import simulate
from berth.summary.report import Report
from berth.wire.config import parse_config
from tests.importers.test_trace_sources import TOPOLOGY
from tests.sim.samples import GENERATED, GENERATOR, lines, node_lines, random_trace, teams
from tests.support.auditor import audit

FILES = {
    *("summary.yaml", "summary.json", "queues.csv", "workloads.csv", "report.html"),
    *("events.jsonl", "decisions.jsonl"),
}
HEADER = "id,queue,priority,submit,runtime,limit,cpu\n"
CONFIGS = [
    teams(4),
    teams(6, strategy="StrictFIFO", preempts=False),
    teams(5, reserveAfterSeconds=7, fairSharing=True, rateLimit={"perSecond": 0.7, "burst": 3}),
    teams(8, reserveAfterSeconds=0, placement="Pack", evictionGraceSeconds=0),
]


def story(folder):
    return [
        f"{d['time'] / 1000:g} {d['type'].removeprefix('workload.')} {d['id']}"
        for d in lines(folder / "decisions.jsonl")
        if d["type"] not in ("config.accepted", "workload.queued")
    ]


def test_a_generator_file_gives_a_report_and_events_that_decide_alike(berth, write, tmp_path):
    out = tmp_path / "out"
    printed = berth.run("simulate", write("g.yaml", GENERATOR), "--out", out).stdout
    assert f"{GENERATED} succeeded" in printed
    assert {file.name for file in out.iterdir()} == FILES
    counts = audit(lines(out / "decisions.jsonl"), lines(out / "events.jsonl"), drained=True).counts
    assert counts["workload.evicted"] > 0
    assert berth.run("decide", out / "events.jsonl").stdout == (out / "decisions.jsonl").read_text()
    assert "each is the same" in berth.run("replay", out).stdout


def test_ends_come_before_arrivals_and_an_eviction_is_obeyed_at_once(berth, write, tmp_path):
    trace = HEADER + "first,a,0,0,10,10,8\nlow,a,0,10,20,,8\nhigh,a,9,15,3,,4\nlate,b,0,99,9,2,1\n"
    config = write("c.json", teams(4))
    berth.run("simulate", write("t.csv", trace), "--config", config, "--out", tmp_path)
    assert story(tmp_path) == [
        *("0 admitted first", "10 finished first", "10 admitted low"),
        *("15 evicted low", "15 requeued low", "15 admitted high"),
        *("18 finished high", "18 admitted low", "38 finished low"),
        *("99 admitted late", "101 evicted late", "101 finished late"),
    ]


def test_a_report_names_its_source_without_the_path(berth, write, tmp_path):
    trace = write("private/t.csv", HEADER + "only,a,0,0,1,,1\n")
    result = berth.run("simulate", trace, "--out", tmp_path / "out")
    assert f"{trace} is a table of jobs with 1 job." in result.stderr
    page = (tmp_path / "out" / "report.html").read_text()
    assert '"t.csv is a table of jobs with 1 job."' in page
    assert str(trace.parent) not in page


def test_work_left_waiting_is_named_and_is_no_error(berth, write):
    trace = write(
        "t.csv", HEADER + "huge,a,0,0,1,,9\nok,a,0,0,1,,1\nlost,c,0,0,1,,1\nbad,a,0,0,x,,1"
    )
    result = berth.run("simulate", trace, "--config", write("c.json", teams(4)))
    assert "1 for ExceedsMaxQuota: huge" in result.stdout
    assert "1 whose runtime is not a duration (line 5)" in result.stderr
    assert "jobs are rejected: c." in result.stderr


def test_at_once_shows_how_much_of_the_fleet_is_allocated(berth, write):
    trace = write("t.csv", HEADER + "".join(f"j{n},a,0,{n},1,1,3\n" for n in range(3)))
    options = ("--at-once", "--config", write("c.json", teams(9, placement="Pack")))
    assert "give --nodes" in berth.run("simulate", trace, *options, check=False).stderr
    printed = berth.run("simulate", trace, *options, "--nodes", write("n", node_lines(2, 4))).stdout
    assert "Allocated 75.00% of the fleet's cpu: 6 of 8." in printed
    assert "NoNodeFits: j2" in printed


def test_a_tenants_queue_gets_its_jobs_from_that_tenant(berth, write, tmp_path):
    config = {"queues": {"a": {**teams(4)["queues"]["a"], "tenant": "t"}}}
    trace = write("t.csv", HEADER + "j,a,0,0,1,,1\n")
    berth.run("simulate", trace, "--config", write("c.json", config), "--out", tmp_path)
    assert story(tmp_path) == ["0 admitted t/j", "1 finished t/j"]


@pytest.mark.parametrize("seed", range(8))
def test_a_what_if_equals_a_direct_simulation(seed, write, tmp_path):
    source = read_source(write("t.csv", random_trace(seed)))
    source.nodes = read_nodes(write("nodes", node_lines(3, 5)))
    old, new = (parse_config(CONFIGS[n % 4]) for n in (seed, seed + 1 + seed // 4))
    direct = {}
    for name, config in ("old", old), ("new", new):
        out = tmp_path / name
        direct[name] = simulate(source, config, out, title=name).run
        audit(lines(out / "decisions.jsonl"), lines(out / "events.jsonl"))
        assert verify_folder(out, lambda _: None).difference is None
    assert direct["old"] != direct["new"]

    recording = what_if.read_folder(tmp_path / "old", None, "")
    assert recording.report.finish() == direct["old"]
    for name, config in ("new", new), ("old", old):
        again = tmp_path / f"{name}-again"
        played = recording.try_config(config, Report(again, title=name), lambda _: None)
        assert played.run == direct[name]
        table = (tmp_path / name / "workloads.csv").read_text()
        assert (again / "workloads.csv").read_text() == table


def test_simulate_and_replay_give_the_same_comparison(berth, write, tmp_path):
    trace, out = write("t.csv", random_trace(1)), tmp_path / "out"
    small, large = write("x/pool.json", teams(4)), write("y/pool.json", teams(16))
    printed = berth.run(
        "simulate", trace, "--config", small, "--config", large, "--out", out
    ).stdout
    assert "who gains: class" in printed
    assert {f.name for f in out.iterdir()} == {"pool", "pool-2", "report.html", "comparison.json"}
    assert f"give {out / 'pool'} or" in berth.run("replay", out, check=False).stderr

    result = berth.run("replay", out / "pool", "--config", large, "--json", "--out", tmp_path / "w")
    direct = json.loads((out / "comparison.json").read_text())
    assert json.loads(result.stdout) == {**direct, "runs": ["recorded", "pool"]}
    assert "never finished" in result.stderr
    assert "never finished" in (tmp_path / "w" / "report.html").read_text()


@pytest.mark.parametrize("change", ["edit", "drop", "add"])
def test_replay_shows_the_first_difference(change, berth, write, tmp_path):
    source = read_source(write("t.csv", HEADER + "j,a,0,0,1,,1\n"))
    simulate(source, source.config, tmp_path, title="")
    *before, last = (tmp_path / "decisions.jsonl").read_text().splitlines(keepends=True)
    ending = {"edit": last.replace("Succeeded", "Failed"), "drop": "", "add": last + last}[change]
    write("decisions.jsonl", "".join(before) + ending)
    result = berth.run("replay", tmp_path, check=False)
    assert result.returncode == 1
    assert f"at seq {5 if change == 'add' else 4}," in result.stdout
    assert last.strip() in result.stdout


def test_a_generators_gangs_keep_to_its_racks_under_another_config(berth, tmp_path):
    (tmp_path / "tas.yaml").write_text(TOPOLOGY)
    (tmp_path / "own.yaml").write_text("{queues: {cq-0-0-c-0: {}}, settings: {placement: Spread}}")
    berth.run("simulate", "tas.yaml", "--config", "own.yaml", "--out", "out", cwd=tmp_path)
    decisions = map(json.loads, (tmp_path / "out/decisions.jsonl").read_text().splitlines())
    placed = {d["name"]: d["podSets"][0]["nodes"] for d in decisions if "podSets" in d}
    assert len(placed) == 8
    assert len({node.partition("-node")[0] for node in placed["near-0-0-0"]}) == 1
    assert all(count % 3 == 0 for count in placed["cut-0-0-3"].values())


def test_a_generators_gangs_still_run_under_a_config_with_no_placement(berth, tmp_path):
    (tmp_path / "tas.yaml").write_text(TOPOLOGY)
    quotas = "[{flavor: f, nominal: {cpu: 1000}}]"
    (tmp_path / "own.yaml").write_text(f"queues: {{cq-0-0-c-0: {{quotas: {quotas}}}}}")
    berth.run("simulate", "tas.yaml", "--config", "own.yaml", "--out", "out", cwd=tmp_path)
    assert (tmp_path / "out/decisions.jsonl").read_text().count("workload.admitted") == 8
