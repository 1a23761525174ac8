"""Finds the programs of the systems that Berth drives. Every test here is marked `integration`."""

import os
import shutil
from pathlib import Path

import pytest


def program(system, name):
    """`name` from where `scripts/test --integrations` installs `system`, or else from the PATH."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    found = shutil.which(name, path=cache / "berth" / system / "bin") or shutil.which(name)
    if found is None:
        pytest.fail(f"{name} is not installed: run scripts/test --integrations", pytrace=False)
    return found
