"""Reading what pods have written, while they may still write."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

from berth.agent.runner.directories import PodFiles

_CHUNK = 1 << 16
_LOOK_AGAIN_SECONDS = 0.1


def read_output(
    find: Callable[[], list[PodFiles]], *, follow: bool
) -> Iterator[tuple[PodFiles, bytes]]:
    """The output of the pods that `find` gives. With `follow`, until all of them have ended."""
    offsets: Counter[PodFiles] = Counter()
    while True:
        pods = find()
        # Asked first, so that nothing written before the end is missed.
        ended = all(pod.status().ended for pod in pods)
        for pod in pods:
            with suppress(FileNotFoundError), pod.log.open("rb") as log:
                # Only up to here, or a pod that never pauses would hide the others.
                size = log.seek(0, 2)
                log.seek(offsets[pod])
                while offsets[pod] < size and (data := log.read(_CHUNK)):
                    offsets[pod] += len(data)
                    yield pod, data
        if ended or not follow:
            return
        time.sleep(_LOOK_AGAIN_SECONDS)
