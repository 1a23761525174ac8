"""The trial in the guide for a lab runs, with a real Mosquitto."""

from tests.support.pages import blocks, open_shell
from tests.support.processes import ROOT, free_port

PAGE = "guides/lab.md"


def test_an_owner_follows_a_job_on_two_other_nodes_and_a_stranger_cannot(berth, tmp_path):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    broker, page = str(free_port()), str(free_port())
    with open_shell(berth, tmp_path) as shell:
        script = "".join(blocks(PAGE, "sh")).replace("1883", broker).replace("8470", page)
        printed = shell.run(script).splitlines()
    shown = "".join(blocks(PAGE, "text")).splitlines()
    assert [line for line in shown if line not in printed] == []
    assert printed.count("hello from gpu-01") == 1
    for name in "head", "gpu-01", "gpu-02":
        log = (tmp_path / "fleet" / f"{name}.log").read_text()
        assert "ACLs" not in log and "Traceback" not in log


def test_the_config_for_real_machines_has_no_fault(berth, tmp_path):
    (tmp_path / "pool.yaml").write_text(blocks(PAGE, "yaml")[0])
    assert berth.run("apply", "--dry-run", tmp_path / "pool.yaml").stderr == ""
