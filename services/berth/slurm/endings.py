"""How a job ended, in Slurm's terms."""

import re

PREEMPTIONS = "InQueuePreemption", "CohortReclamation", "FairSharing", "ReclaimWhileBorrowing"

_KILLED = re.compile(r"killed by signal ([0-9]{1,2})\b")


def exit_and_signal(exit_code: int | None, message: str | None) -> tuple[int, int]:
    """The runner reports a signal as 128 more than its number, and says so in its message."""
    if match := _KILLED.search(message or ""):
        return 0, int(match[1])
    return exit_code or 0, 0
