"""What the README shows works. `scripts/test` is what runs this, and test_install.py installs."""

import re
import subprocess

from tests.support.pages import blocks, open_shell, page
from tests.support.processes import ROOT

README = "../README.md"


def block(start):
    (found,) = [text for text in blocks(README, "sh") if text.startswith(start)]
    return found


def test_every_block_has_a_test_here():
    starts = [text.split()[0] for text in blocks(README, "sh")]
    assert starts == ["scripts/run", "berth"]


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


def test_the_compose_stacks_config_admits_the_message(berth, tmp_path):
    config = berth.run("apply", "--dry-run", ROOT / "deploy/starter.yaml").stdout
    (tmp_path / "events.jsonl").write_text(config + blocks(README, "json")[0])
    assert "workload.admitted" in berth.run("decide", tmp_path / "events.jsonl").stdout


def test_the_index_has_every_page():
    linked = set(
        re.findall(r"\]\((docs/[\w/-]+\.md)", page(README).partition("## Documentation")[2])
    )
    assert linked == {str(each.relative_to(ROOT)) for each in (ROOT / "docs").rglob("*.md")}
