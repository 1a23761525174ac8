"""What the guide to operating a pool shows."""

from tests.support.pages import blocks, open_shell
from tests.support.pools import start_service


def test_a_backup_of_a_running_pool_has_its_work(berth, embedded_bus, tmp_path):
    backup = blocks("guides/operations.md", "sh")[-1]
    start_service(berth, "up", "--run", bus=embedded_bus, cwd=tmp_path)
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        shell.run("berth submit --id kept --hold -- true")
        shell.run_until("berth why kept", "kept is waiting")
        shell.run(backup.replace("~/.local/state/berth/log.db", "$BERTH_BUS"))
        assert "kept is waiting" in shell.run("berth why kept --bus backup.db")
    assert (tmp_path / "backup.db").stat().st_mode & 0o077 == 0
