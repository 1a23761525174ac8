"""The benchmarks run, and a wrong answer fails them. Nothing here asserts a speed."""

import json
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from benchmarks import __main__ as command
from benchmarks import rig
from benchmarks.audit import Audit, WrongAnswer
from benchmarks.cases import kueue
from benchmarks.figures import Figure, at_least, at_most, rows_of
from tests.support.processes import ROOT

TINY = ["--scale", "0.001", "--runs", "1"]


def test_cases_run(berth, kafka):
    names = ["backlog", "queues", "preemption", "placement", "throughput"]
    process = berth.spawn(
        [sys.executable, "-m", "benchmarks", *names, *TINY, "--json"],
        cwd=ROOT,
        env=berth.environment(env={"BERTH_TEST_KAFKA": kafka}),
    )
    assert process.wait(240) == 0, process.output()
    machine, *results = [json.loads(x) for x in process.output().splitlines() if x.startswith("{")]
    assert machine["cores"] > 0
    assert [result["case"] for result in results] == names
    for result in results:
        ratios = [row for row in result["rows"] if row["unit"] == "x"]
        assert ratios and all(row["median"] > 0 and row["met"] is not None for row in ratios)


@pytest.mark.slow
def test_the_costly_cases_report_their_longest_steps():
    names = ["costly", "costly-search", "longest-step", "workflows"]
    script = [sys.executable, "-m", "benchmarks", *names, *TINY, "--json"]
    _, *results = subprocess.run(
        script, cwd=ROOT, capture_output=True, check=True
    ).stdout.splitlines()
    for name, result in zip(names, map(json.loads, results), strict=True):
        steps = [row for row in result["rows"] if row["unit"] == "ms"]
        assert result["case"] == name and steps and all(row["met"] is not None for row in steps)


@pytest.mark.slow
def test_the_runner_is_measured_beside_hyperqueue(berth):
    command = [sys.executable, "-m", "benchmarks", "runner", *TINY, "--json"]
    process = berth.spawn(command, cwd=ROOT)
    assert process.wait(240) == 0, process.output()
    rows = {row["name"]: row for row in json.loads(process.output().splitlines()[-1])["rows"]}
    assert all(rows[f"{peer}: jobs"]["median"] > 0 for peer in ("no scheduler", "HyperQueue"))
    assert rows["Berth / HyperQueue: jobs"]["met"] is not None


@pytest.mark.slow
def test_the_server_is_measured_with_every_kind_of_question(berth, kafka):
    command = [sys.executable, "-m", "benchmarks", "server", *TINY, "--json"]
    process = berth.spawn(command, cwd=ROOT, env=berth.environment(env={"BERTH_TEST_KAFKA": kafka}))
    assert process.wait(400) == 0, process.output()
    rows = {row["name"]: row for row in json.loads(process.output().splitlines()[-1])["rows"]}
    assert rows["page: finished, searched: worst"]["met"] is not None
    assert rows["berth workloads: peak memory"]["met"]


@pytest.mark.slow
def test_a_new_config_and_a_failover_are_measured(berth, kafka):
    command = [sys.executable, "-m", "benchmarks", "config", "failover", *TINY, "--json"]
    process = berth.spawn(command, cwd=ROOT, env=berth.environment(env={"BERTH_TEST_KAFKA": kafka}))
    assert process.wait(240) == 0, process.output()
    for line in process.output().splitlines()[-2:]:
        first = json.loads(line)["rows"][0]
        assert first["median"] > 0 and first["met"] is not None


def test_a_wrong_answer_fails_the_case(monkeypatch, tmp_path):
    class Forgetful(rig.Engine):
        def advance(self, events, now):
            decisions = super().advance(events, now)
            return [each for each in decisions if each.seq != 100]

    monkeypatch.setattr(rig, "Engine", Forgetful)
    monkeypatch.setattr(command.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(command.signal, "signal", lambda *_: None)
    result = CliRunner().invoke(command.main, ["backlog", *TINY])
    assert result.exit_code == 1
    assert "FAILED: at seq 99: the next seq is 101" in result.output
    assert "ratio" not in result.output


def test_a_lost_submission_fails_the_audit():
    with pytest.raises(WrongAnswer, match=r"expected 1 of workload\.queued, and found 0"):
        Audit().expect_all_succeeded(1)


def test_a_target_is_judged_by_the_median():
    figures = [Figure("low", value, "x", at_most(2)) for value in (1, 9, 2)]
    figures += [Figure("high", value, "x", at_least(5)) for value in (9, 1, 4)]
    rows = [(row.name, row.min, row.median, row.max, row.met) for row in rows_of(figures)]
    assert rows == [("low", 1, 2, 9, True), ("high", 1, 4, 9, False)]


@pytest.mark.parametrize(
    ("scenario", "file"), [(kueue.BASELINE, "baseline"), (kueue.LARGE, "large-scale")]
)
def test_the_scenarios_have_kueues_numbers(public_data, scenario, file):
    theirs = (public_data / f"kueue-{file}.yaml").read_text()
    assert scenario.generator() == yaml.safe_load(theirs)
