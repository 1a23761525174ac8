"""Files of events as people write them."""

import json

import pytest

from berth.importers.text import FileError
from berth.importers.traces.formats import read_source
from tests.sim.samples import job

EVENT = job("j", 0, 60)
LINE = json.dumps(EVENT)


@pytest.mark.parametrize(("written", "run"), [("60000.0", 60_000), ("6e4", 60_000), ("1.6", 2)])
def test_a_run_time_may_have_a_point(write, written, run):
    [found] = read_source(write("events", LINE.replace("60000", written))).jobs
    assert found.run == run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINE.replace("60000", '"60000"'), '`runtimeMs` is "60000": give a number'),
        (LINE.replace("60000", "-1"), "`runtimeMs` is -1: give a number"),
        (LINE.replace("60000", "true"), "`runtimeMs` is true: give a number"),
        (json.dumps([EVENT]), "on a line of its own"),
        (json.dumps([EVENT], indent=2), "on a line of its own"),
        (json.dumps(EVENT, indent=2), "must be on one line"),
        (f"# Monday\n{LINE}", "no comments or code fences"),
        (f"```json\n{LINE}\n```", "no comments or code fences"),
    ],
)
def test_a_file_that_is_refused_names_the_line_and_the_cause(write, text, message):
    with pytest.raises(FileError, match=f"events:1: .*{message}"):
        read_source(write("events", text))


def test_an_invalid_config_is_skipped_with_its_problem(write):
    config = {"type": "config.applied", "config": {"queues": {"a": {"maxPendng": 1}}}}
    source = read_source(write("events", f"{json.dumps(config)}\n{LINE}"))
    assert "invalid config" in str(source.skipped)
    assert "maxPendng" in str(source.skipped)
