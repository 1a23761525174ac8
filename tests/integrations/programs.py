"""Finds the programs of the systems that Berth drives. Every test here is marked `integration`."""

import os
import shutil
from pathlib import Path

import pytest


def find_program(system, name):
    """`name` from where `scripts/test --integrations` installs `system`, or else from the PATH."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return shutil.which(name, path=cache / "berth" / system / "bin") or shutil.which(name)


def program(system, name):
    if (found := find_program(system, name)) is None:
        pytest.fail(f"{name} is not installed: run scripts/test --integrations", pytrace=False)
    return found
