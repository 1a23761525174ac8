"""The small programs that stand for Slurm's."""

import shlex
import sys
from pathlib import Path

from berth.model.errors import BerthError
from berth.slurm import COMMANDS

_MARK = "# Written by `berth slurm install`."
# Linux cuts off a longer first line.
_LONGEST_INTERPRETER = 240


def install(directory: Path) -> None:
    """It writes over nothing but its own."""
    paths = [directory / name for name in COMMANDS]
    for path in paths:
        if path.is_symlink() or (path.exists() and not is_ours(path)):
            raise BerthError(
                f"{path} is not Berth's, so nothing was written: name another directory"
            )
    directory.mkdir(parents=True, exist_ok=True)
    for path in paths:
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(
            f"{_first_line()}\n{_MARK}\nfrom berth.slurm.main import main\n\nmain({path.name!r})\n"
        )
        draft.chmod(0o755)
        draft.replace(path)


def is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MARK.encode() in file.read(8192)
    except OSError:
        return False


def _first_line() -> str:
    """No shell comes between, as some drop exported functions such as `module`.

    With -E and -P, a job's PYTHONPATH and directory do not reach the command's own imports.
    """
    python = sys.executable
    if len(python) > _LONGEST_INTERPRETER:
        raise BerthError(f"the path {python} is too long for a script: install Berth elsewhere")
    if python.split() == [python]:
        return f"#!{python} -EP"
    return f"#!/usr/bin/env -S {shlex.quote(python)} -EP"
