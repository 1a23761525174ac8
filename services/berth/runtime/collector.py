"""Python's garbage collector, set for a process that runs the engine or folds decisions."""

import atexit
import gc

_WORK_SECONDS = 0.25


def collect_less_often() -> None:
    """A step makes thousands of objects and few cycles, so collecting after each 700 is waste."""
    # The middle generation stays small, since its pause counts towards a step.
    gc.set_threshold(25_000, 1, 20_000)
    # Taking a large engine apart would only delay the exit.
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


class YoungCollector:
    """Keeps the young generations small, and so the pause that collects them.

    Python's threshold counts objects made less objects freed. While new ones replace old ones, as
    in any busy pool, it is not reached, and the young can grow to be the whole state.
    """

    def __init__(self) -> None:
        self._seconds = 0.0

    def note_work(self, seconds: float) -> None:
        self._seconds += seconds
        if self._seconds > _WORK_SECONDS:
            self._seconds = 0
            gc.collect(1)
