"""What each installed command runs."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from berth.model.errors import BerthError
from berth.slurm.terminal import SlurmError, complain


def main(command: str) -> NoReturn:
    """Tools call these in loops, so no time goes to collecting the garbage of imports."""
    sys.argv[0] = command
    try:
        _undo_locale()
        gc.disable()
        module = import_module(f"berth.slurm.commands.{command}")
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()
        status = module.main(sys.argv[1:])
        sys.stdout.flush()
    except BerthError as error:
        complain(error)
        status = error.status if isinstance(error, SlurmError) else 1
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        complain(SlurmError(f"{where}{error.strerror or error}"))
        status = 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def _undo_locale() -> None:
    """Python sets this variable where there is no locale, and jobs would inherit it."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        if b"\0LC_CTYPE=" not in b"\0" + file.read():
            os.environ.pop("LC_CTYPE", None)
