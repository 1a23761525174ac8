"""Every command of the two tutorials runs, in order, and the story comes out as they tell it."""

import pytest

from tests.support.pages import blocks, open_shell
from tests.support.pools import start_service
from tests.support.processes import ROOT

WEEK, JOBS = "guides/tutorial.md", "guides/jobs.md"

# By how a block starts: what it prints, with runs of white space as one space.
# These blocks only look, so they are repeated until the pool has caught up.
LOOKS = {
    "berth queues": ["nvidia.com/gpu 32/32", "nvidia.com/gpu 112/48 InsufficientQuota 3"],
    "berth workloads --state waiting": [
        "llm is waiting: in flavor h100 it needs nvidia.com/gpu 48",
        "With `--count 5` it would start now. With `--gpu 4` it would start now.",
        "For an operator: Add nvidia.com/gpu 8 to the nominal quota of language",
    ],
    "berth rounds": ["Queue vision: 3 waiting"],
    "berth nodes": ["gpu-02 cordoned (drained)"],
    "sed": [
        "h100.nominal.nvidia.com/gpu: 40 -> 48",
        "who gains: queue language who loses: queue vision",
    ],
    "berth workloads -q language": ["llm language running"],
    "berth workloads -q robotics": ["grasp robotics running", "each is the same, byte for byte"],
    "berth why long": ["long was cancelled"],
    "berth workloads\n": ["search-[1-6] default waiting", "Cause prepare"],
}
ACTIONS = {
    "mkdir week": ["Revision 1 is in force, with 5 queues.", "Published 25 events"],
    "kill $scheduler": ["no scheduler of the pool berth has answered"],
    "berth report": ["22 workloads over"],
    "export BERTH_BUS": ["hello from hello"],
    "berth release prepare": ["score 16 with 4", "6 succeeded"],
}


def expected(table, block):
    return next((texts for start, texts in table.items() if block.startswith(start)), [])


def follow(page, berth, directory):
    with open_shell(berth, directory) as shell:
        for block in blocks(page, "sh"):
            if texts := expected(LOOKS, block):
                shell.run_until(block, *texts)
            else:
                output = shell.run(block)
                assert all(text in output for text in expected(ACTIONS, block)), output
        shell.run("wait")  # The page leaves nothing running.


def test_the_week_runs(berth, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    follow(WEEK, berth, tmp_path)
    assert (tmp_path / "week" / "usage" / "report.html").exists()


def test_the_jobs_run(berth, tmp_path):
    follow(JOBS, berth, tmp_path)
    assert (tmp_path / "box.log").read_text().count("The live page is at") == 2


@pytest.mark.slow
def test_the_commands_of_the_page_on_pipelines_run(berth, embedded_bus, tmp_path):
    options = "--run", "--node", "gpu-02", "--socket", "berth.sock"
    start_service(berth, "up", *options, bus=embedded_bus, cwd=tmp_path)
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        output = shell.run("".join(blocks("pipelines.md", "sh")))
    for text in "3 succeeded, 1 failed", "an array of 1 task":
        assert text in output
    assert '"unsuccessful":"2"' in output and "grid2 is queued" in output


def test_what_is_checked_is_what_the_pages_show():
    commands = blocks(WEEK, "sh") + blocks(JOBS, "sh")
    samples = " ".join("".join(blocks(WEEK, "text") + blocks(JOBS, "text")).split())
    for start, texts in (LOOKS | ACTIONS).items():
        assert sum(block.startswith(start) for block in commands) == 1, start
        assert [text for text in texts if text not in samples] == []
