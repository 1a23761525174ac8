"""What docs/history.md shows."""

import csv
import getpass

from tests.support.pages import blocks, open_shell
from tests.support.pools import start_service


def test_the_commands_shown_run(berth, embedded_bus, tmp_path):
    find, bills = blocks("history.md", "sh")
    (tmp_path / "pool.yaml").write_text(
        blocks("history.md", "yaml")[0] + "settings: {placement: Pack}"
    )
    options = "--run", "--config", tmp_path / "pool.yaml"
    start_service(berth, "up", *options, bus=embedded_bus, cwd=tmp_path)
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        found = shell.run(find)
        assert '"exitCode":3' in found and "fit-1 failed" in found
        header, line = csv.reader(shell.run(bills).splitlines()[-2:])
    bill = dict(zip(header, line, strict=True))
    assert (bill["user"], bill["queue"]) == (getpass.getuser(), "default")
    assert float(bill["cost"]) > 0
