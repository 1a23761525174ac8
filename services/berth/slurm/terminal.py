"""Errors and warnings, in the form that Slurm's commands give them."""

import os
import sys

from berth.model.errors import BerthError
from berth.model.text import plain

# What Slurm exits with for an option that it cannot read.
BAD_OPTION = 255


class SlurmError(BerthError):
    """`is_bare` leaves out the command's name, where Slurm does."""

    def __init__(self, message: str, status: int = 1, *, is_bare: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.is_bare = is_bare


def invalid(option: str, value: str, advice: str) -> SlurmError:
    return SlurmError(f"Invalid --{option} specification\n{value[:60]!r}: {advice}", BAD_OPTION)


def note(text: str) -> None:
    command = os.path.basename(sys.argv[0])  # noqa: PTH119
    for line in text.split("\n"):
        print(f"{command}: {plain(line)}", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def complain(error: Exception) -> None:
    for line in str(error).split("\n"):
        if isinstance(error, SlurmError) and error.is_bare:
            print(plain(line), file=sys.stderr)
        else:
            note(f"error: {line}")
