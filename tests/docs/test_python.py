"""The programs of docs/python.md print what their comments say."""

import re
import sys

import pytest

from tests.support.pages import blocks
from tests.support.pools import start_service


@pytest.mark.slow
def test_the_programs_shown_run(berth, embedded_bus, tmp_path):
    def start(program):
        env = berth.environment(embedded_bus)
        return berth.spawn([sys.executable, "-u", "-c", program], env=env, cwd=tmp_path)

    *programs, executor = blocks("python.md", "python")
    start_service(berth, "up", "--run", bus=embedded_bus, cwd=tmp_path)
    for program in programs:
        ran = start(program)
        assert ran.wait(120) == 0, ran.output()
        for comment in re.findall(r"print\(.*  # (.+)", program):
            assert comment in ran.output().splitlines()

    berth.run("submit", "--id", "long", "--", "sleep", "600", bus=embedded_bus)
    start(executor).wait_for("long 1")
