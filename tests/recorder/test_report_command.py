import json

import pytest

from tests.recorder.support import decide, expire_decisions, recomputed
from tests.summary.streams import worked_example
from tests.support.pools import wait_for_messages, write_topics


def test_a_report_needs_no_recorder_and_agrees_with_one(berth, bus, tmp_path):
    stream = worked_example()
    decide(bus, [*stream[:4], b"junk", *stream[4:]])
    result = berth.run("report", "--out", tmp_path / "new" / "report", bus=bus)

    assert "3 workloads over 1m 40s: 2 succeeded, 1 still waiting." in result.stdout
    files = {path.name: path for path in (tmp_path / "new" / "report").iterdir()}
    assert sorted(files) == [
        "queues.csv",
        "report.html",
        "summary.json",
        "summary.yaml",
        "workloads.csv",
    ]
    summary = json.loads(files["summary.json"].read_text())
    assert [*summary["queues"].values(), *summary["classes"].values()] == [
        *recomputed(stream).values()
    ]


@pytest.mark.parametrize(
    ("window", "used"),
    [
        (["--since", "1970-01-01T00:00:20Z", "--until", "60000"], 200),
        (["--until", "2999-01-01"], 440),
    ],
)
def test_a_report_covers_the_window_that_was_asked_for(berth, embedded_bus, window, used):
    decide(embedded_bus, worked_example())
    pool = json.loads(
        berth.run("report", "--json", *window, bus=embedded_bus).stdout.split("\n")[0]
    )
    assert pool["resources"]["cpu"]["usedSeconds"] == used


def test_quotas_are_known_even_when_the_config_has_expired(berth, embedded_bus):
    config = {"queues": {"a": {"quotas": [{"flavor": "rf", "nominal": {"cpu": 4}}]}}}
    write_topics(embedded_bus, config=[("config", {"type": "config.applied", "config": config})])
    berth.start("scheduler", bus=embedded_bus)
    wait_for_messages(embedded_bus, "decisions", type="config.accepted")
    expire_decisions(embedded_bus)
    submission = {"type": "workload.submitted", "id": "w", "queue": "a", "requests": {"cpu": 1}}
    write_topics(embedded_bus, workloads=[("w", submission)])
    wait_for_messages(embedded_bus, "decisions", type="workload.admitted")

    result = berth.run("report", "--json", "--until", "now", bus=embedded_bus)
    assert json.loads(result.stdout.split("\n")[1])["resources"]["cpu"]["nominal"] == 4
    assert "The oldest decisions have expired" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "has no decisions to report on"),
        (["--since", "soon"], 2, "'soon' is not a time"),
        (["--since", "1d", "--until", "2d"], 2, "earlier than --until"),
    ],
)
def test_a_report_that_cannot_be_made_says_why(berth, embedded_bus, arguments, status, message):
    result = berth.run("report", *arguments, bus=embedded_bus, check=False)
    assert result.returncode == status
    assert message in result.stderr
