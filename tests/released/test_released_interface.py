"""What was written against Berth 0.1 still runs. The samples are what it printed."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.pools import write_topics

HERE = Path(__file__).parent


def printed_by(script, **options):
    command = [sys.executable, HERE / script]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_commands_and_the_python_api_have_only_gained():
    released = dict(map(json.loads, (HERE / "interface-0.1.jsonl").read_text().splitlines()))
    present = dict(map(json.loads, printed_by("interface.py").splitlines()))
    assert not released.keys() - present.keys()
    for name, about in released.items():
        for key, value in about.items():
            now = present[name][key]
            if key in ("choices", "fields", "bases"):
                assert set(value) <= set(now) or (key == "choices" and not now), (name, key)
            elif (key, value) != ("envvar", None):
                assert now == value, (name, key)
        added = (present[name][key] for key in present[name].keys() - about.keys())
        assert all(each["default"] != "required" for each in added), name


def test_a_program_prints_what_it_did(berth, embedded_bus):
    config = {"queues": {"default": {"quotas": [{"flavor": "any", "nominal": {"cpu": 2}}]}}}
    write_topics(embedded_bus, config=[("", {"type": "config.applied", "config": config})])
    berth.start("scheduler", bus=embedded_bus)
    printed = printed_by("program-0.1.py", env=berth.environment(embedded_bus))
    assert printed == (HERE / "program-0.1.out").read_text()
