"""What the README shows works. `scripts/test` is what runs this, and test_install.py installs."""

import subprocess
import sys

from tests.deploy.stack import Stack
from tests.support.pages import blocks, open_shell
from tests.support.processes import ROOT

README = "../README.md"


def block(start):
    (found,) = [text for text in blocks(README, "sh") if text.startswith(start)]
    return found


def test_every_block_has_a_test_here():
    starts = [text.split()[0] for text in blocks(README, "sh")]
    assert (starts, len(blocks(README, "python"))) == (["scripts/run", "berth", "docker"], 2)


def test_the_first_command_runs_the_demo():
    command = block("scripts/run").splitlines()[0]
    demo = subprocess.run(["bash", "-c", command], cwd=ROOT, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert "succeeded" in demo.stdout


def test_one_machine_runs_a_job(berth, tmp_path):
    with open_shell(berth, tmp_path) as shell:
        output = shell.run(block("berth up"))
    assert "hello from Berth\n" in output
    assert "hello succeeded" in output


def test_another_kafka_client_drives_the_compose_stack(tmp_path):
    stack = Stack(tmp_path)
    try:
        stack.up("scheduler")
        for program in blocks(README, "python"):
            local = program.replace("127.0.0.1:9092", stack.published(9092))
            ran = subprocess.run([sys.executable, "-c", local], capture_output=True, timeout=120)
            assert ran.returncode == 0, ran.stderr
    finally:
        stack.down()
    assert ran.stdout.decode().splitlines() == [
        "1 config.accepted None",
        "2 workload.queued train-17",
        "3 workload.admitted train-17",
        "4 workload.finished train-17",
    ]
