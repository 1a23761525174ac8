"""A length of time has one value, wherever it is typed."""

import pytest

from berth.cli.options.times import future_time, time_limit
from berth.importers.traces.formats import read_source
from berth.model.durations import clock_millis, duration_millis
from berth.runtime.clock import wall_clock
from berth.summary.times import parse_time

NOW = 1_800_000_000_000
SECONDS = {
    "90s": 90,
    "90min": 5400,
    "1.5h": 5400,
    "1h30m": 5400,
    "30m 1h": 5400,
    "1 h 30 min": 5400,
    "2 hours, 5 minutes": 7500,
    "1hr": 3600,
    "10 secs": 10,
    "1 day": 86_400,
    "1w": 604_800,
    "2 weeks": 1_209_600,
    "1s500ms": 1.5,
    "2500000us": 2.5,
}


@pytest.mark.parametrize(("text", "seconds"), SECONDS.items())
def test_every_option_and_file_takes_every_unit(text, seconds, tmp_path):
    millis = round(seconds * 1000)
    assert time_limit(text) == seconds
    assert parse_time(text, NOW) == parse_time(f"{text} ago", NOW) == NOW - millis
    before = wall_clock()
    assert before <= future_time(f"now+{text}") - millis <= wall_clock()
    (tmp_path / "jobs.csv").write_text(f'submit,runtime,cpu\n0,"{text}",1\n')
    assert read_source(tmp_path / "jobs.csv").jobs[0].run == millis


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("1:30", 90),
        ("1:30.25", 90.25),
        ("100:00:01", 360_001),
        ("2-12", 216_000),
        ("2-12:30", 217_800),
        ("1-00:00:01,5", 86_401.5),
        ("2 days, 1:00:00", 176_400),
    ],
)
def test_the_clock_form(text, seconds):
    assert clock_millis(text) == seconds * 1000


@pytest.mark.parametrize(
    "text", ["", "0", "5", "h", "-1h", "1 2s", "1M", "1 month", "1..2s", "1:30", "9" * 30 + "w"]
)
def test_what_is_no_duration_or_has_two_meanings(text):
    assert duration_millis(text) is None


def test_four_digits_are_a_year():
    assert parse_time("2027", NOW) == parse_time("2027-01-01T00:00Z", NOW) == 1_798_761_600_000
    assert parse_time("5000", NOW) == 5000
