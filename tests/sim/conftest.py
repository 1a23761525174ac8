import json

import pytest


@pytest.fixture
def write(tmp_path):
    """Write text, or anything else as JSON, to a file of that name."""

    def write(name, content):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return file

    return write
