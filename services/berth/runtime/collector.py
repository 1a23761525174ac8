"""Python's garbage collector, set for a process that runs the engine or folds decisions."""

import atexit
import gc


def collect_less_often() -> None:
    """A step makes thousands of objects and few cycles, so collecting after each 700 is waste."""
    # The middle generation stays small, since its pause counts towards a step.
    gc.set_threshold(25_000, 1, 2000)
    # Taking a large engine apart would only delay the exit.
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
