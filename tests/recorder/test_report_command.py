import csv
import json

import pytest

from berth.wire.config import parse_config
from tests.history.support import HOUR, change_last
from tests.recorder.support import decide, expire_decisions, recomputed
from tests.summary.streams import HOSTILE_NAMES, Stream, hostile_stream, worked_example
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


def test_a_bill_is_a_table_or_csv_or_json(berth, embedded_bus):
    config = parse_config({"flavors": {"h100": {"prices": {"nvidia.com/gpu": 2.5}}}})
    stream = change_last(Stream().config(0), config=config)
    stream.queued(0, "a", user="ada").admitted(0, "a", 2, "h100", **{"nvidia.com/gpu": 4})
    stream.queued(0, "b").admitted(0, "b", memory="512Mi").finished(HOUR, "a")
    decide(embedded_bus, stream)

    table = berth.run("report", "--by", "user,flavor", bus=embedded_bus)
    assert table.stdout.splitlines() == [
        "USER   FLAVOR  MEMORY-GIB-HOURS  GPU-HOURS   COST",
        "-      rf                  0.50          -      -",
        "ada    h100                   -       8.00  20.00",
        "total                      0.50       8.00  20.00",
        "",
        "This is what was held from 1970-01-01 00:00:00 UTC to 1970-01-01 01:00:00 UTC.",
        "1 attempt had not ended, and counted up to then.",
    ]
    assert "no price for memory of rf" in table.stderr
    half = "--by", "flavor", "--by", "user", "--since", "1970-01-01T00:30"
    assert berth.run("report", *half, "--csv", bus=embedded_bus).stdout.splitlines() == [
        "flavor,user,memory GiB-hours,nvidia.com/gpu hours,cost",
        "h100,ada,0,4,10",
        "rf,,0.25,0,",
    ]
    lines = berth.run("report", "--by", "class", "--json", bus=embedded_bus).stdout
    hours = {"memory": 0.5, "nvidia.com/gpu": 8}
    assert json.loads(lines) == {"class": "small", "hours": hours, "cost": 20}


def test_users_text_in_a_bill_stays_text(berth, embedded_bus):
    decide(embedded_bus, hostile_stream())
    text = berth.run("report", "--by", "user,queue,class", "--csv", bus=embedded_bus).stdout
    rows = list(csv.reader(text.splitlines()))
    assert len(rows) == 1 + len(HOSTILE_NAMES)
    assert "'=1+1" in [row[0] for row in rows]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert "\x1b" not in text + berth.run("report", "--by", "user", bus=embedded_bus).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "has no decisions to report on"),
        (["--since", "soon"], 2, "'soon' is not a time"),
        (["--since", "1d", "--until", "2d"], 2, "earlier than --until"),
        (["--by", "user"], 1, "has no decisions to report on"),
        (["--by", "user,colour"], 2, "'colour' is not one of user, queue, class, flavor"),
        (["--csv"], 2, "add --by"),
    ],
)
def test_a_report_that_cannot_be_made_says_why(berth, embedded_bus, arguments, status, message):
    result = berth.run("report", *arguments, bus=embedded_bus, check=False)
    assert result.returncode == status
    assert message in result.stderr
