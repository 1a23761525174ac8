"""What the pages on simulation and on files show."""

import pytest

from tests.support.pages import blocks, open_shell


@pytest.mark.slow
def test_a_table_of_jobs_is_simulated_played_and_replayed(berth, embedded_bus, tmp_path):
    *steps, _public_trace = blocks("simulation.md", "sh")
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        what_if, both, _, replayed = (shell.run(step) for step in steps)
    assert all(line in what_if for line in blocks("simulation.md", "text")[0].split("...\n"))
    assert "who loses: queue vision" in both
    assert replayed.count("byte for byte") == 2
    for directory in "past", "both", "live", "what-if":
        assert (tmp_path / directory / "report.html").exists()


def test_a_file_of_events_is_simulated(berth, tmp_path):
    with open_shell(berth, tmp_path) as shell:
        assert "18 succeeded" in shell.run(blocks("files.md", "sh")[-1])
