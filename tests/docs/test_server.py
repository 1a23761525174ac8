"""What docs/server.md shows."""

import getpass

from tests.support.pages import blocks, open_shell
from tests.support.processes import wait_until


def test_the_commands_shown_run(berth, embedded_bus, tmp_path):
    start, use, tokens, curl = blocks("server.md", "sh")
    (tmp_path / "pool.yaml").write_text(blocks("server.md", "yaml")[0])
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        shell.run(start.replace(" &", " --http 0 --log-level error &") + "unset BERTH_BUS")
        wait_until((tmp_path / "api.sock").exists)
        shell.run_until("berth nodes --server unix:api.sock", "ready")
        printed = shell.run(use)
        assert "hello through the server" in printed and "succeeded" in printed.lower()
        assert "laptop" in shell.run(tokens)
        assert "by-ada" in shell.run("berth workloads --user ada")
        assert "by-curl is waiting" in shell.run(curl)
        shell.run_until("berth why by-curl", f"by {getpass.getuser()}")
        assert "evision 2" in shell.run("berth apply pool.yaml --timeout 60")
