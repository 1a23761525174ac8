"""Why a program did not start, in words that name the cause. It looks as the pod's user."""

import errno
import os
import shutil
from pathlib import Path

_BOM = b"\xef\xbb\xbf"
_CRLF = "the script has Windows (CRLF) line ends: convert it, as with `dos2unix`"


def why_not_started(program: str, search_path: str, error: OSError) -> str:
    found = _locate(program, search_path)
    if found is None:
        is_missing = error.errno in (errno.ENOENT, errno.EACCES)
        if "/" not in program and is_missing:
            return _not_on_path(program)
        if error.errno == errno.ENOENT and not program.startswith("/"):
            return (
                f"there is no such file in {Path.cwd()}, where the command starts: give its full "
                "path, or submit with `--chdir`"
            )
    elif os.path.isdir(found):  # noqa: PTH112
        return "it is a directory"
    elif error.errno == errno.EACCES and not os.access(found, os.X_OK):
        return f"{error.strerror}: make it executable with `chmod +x`"
    elif error.errno in (errno.ENOENT, errno.ENOEXEC) and (cause := _fault_inside(found, error)):
        return cause
    return str(error.strerror)


def why_not_found(program: str, search_path: str) -> str | None:
    """For a script that started through `#!/usr/bin/env`, and then exited with 127."""
    found = _locate(program, search_path)
    line = _first_line(found) if found else b""
    return _CRLF if line.startswith(b"#!") and line.endswith(b"\r\n") else None


def _locate(program: str, search_path: str) -> str | None:
    if "/" in program:
        return program if os.access(program, os.F_OK) else None
    return shutil.which(program, os.F_OK, search_path)


def _not_on_path(program: str) -> str:
    if os.access(program, os.F_OK):
        return f"it is not on the PATH: for the file in {Path.cwd()}, write ./{program}"
    if " " in program:
        return "it is not on the PATH. No shell reads a command: split it, or use `sh -c`"
    return (
        "it is not on the PATH. To pass on yours, use `--env PATH`. "
        f"For a file of your own, write ./{program} and use `--chdir`"
    )


def _fault_inside(path: str, error: OSError) -> str | None:
    line = _first_line(path)
    if line.startswith(_BOM):
        return "the script starts with a byte order mark: save it as UTF-8 without one"
    if line.startswith(b"\x7fELF"):
        return "it was built for another system, or its loader is missing on this node"
    if not line.startswith(b"#!"):
        return "it has no first line such as #!/bin/sh" if error.errno == errno.ENOEXEC else None
    if line.endswith(b"\r\n"):
        return _CRLF
    interpreter = os.fsdecode(next(iter(line[2:].split()), b""))
    return f"its first line names {interpreter!r}, which this node cannot run"


def _first_line(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.readline(512)
    except OSError:
        return b""
