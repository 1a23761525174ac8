"""What docs/slurm.md shows, and the export of that job as a trace."""

from tests.support.pages import blocks, open_shell
from tests.support.pools import start_service


def test_the_commands_shown_run(berth, embedded_bus, tmp_path):
    (first,), replay = blocks("slurm.md", "sh"), blocks("files.md", "sh")[0]
    start_service(berth, "up", "--run", "--node", "laptop", bus=embedded_bus, cwd=tmp_path)
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        shown = shell.run(first)
        assert "task 1 on laptop\ntask 2 on laptop\n" in shown and shown.count("COMPLETED") == 4
        assert "succeeded" in shell.run(replay)
