import json
import sys

from tests.support.processes import ROOT


def test_it_is_measured_beside_the_api_server_alone(berth):
    tiny = "--scale", "0.001", "--runs", "1", "--json"
    process = berth.spawn([sys.executable, "-m", "benchmarks", "kubernetes", *tiny], cwd=ROOT)
    assert process.wait(280) == 0, process.output()
    rows = {row["name"]: row for row in json.loads(process.output().splitlines()[-1])["rows"]}
    assert rows["API server alone: Jobs"]["median"] > 0 and rows["Berth: Jobs"]["median"] > 0
