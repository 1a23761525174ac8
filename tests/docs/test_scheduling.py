"""Each worked example of docs/scheduling.md prints exactly what the page shows."""

import pytest

from tests.support.pages import blocks, open_shell

SETUP, *EXAMPLES = blocks("scheduling.md", "sh")


@pytest.mark.parametrize(
    ("example", "shown"),
    list(zip(EXAMPLES, blocks("scheduling.md", "text"), strict=True)),
    ids=[example.split()[1] for example in EXAMPLES],
)
def test_an_example_prints_what_is_shown(berth, tmp_path, example, shown):
    with open_shell(berth, tmp_path) as shell:
        assert shell.run(SETUP + example).strip() == shown.strip()
