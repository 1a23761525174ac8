"""Where `srun` writes what its tasks say."""

import os
from collections.abc import Callable

from berth.slurm.arguments import Options
from berth.slurm.job.processes import open_output, write_all

_LONGEST_LINE = 1 << 16


class StepOutput:
    """Tasks that share a file take turns by whole lines."""

    def __init__(self, options: Options, tasks: int, name: Callable[[str, int], str]) -> None:
        """`name` gives a pattern's file for a rank. Raises `OSError`."""
        self._label = len(str(tasks - 1)) if "label" in options else 0
        self._is_raw = not self._label and (tasks == 1 or "unbuffered" in options)
        self._partial: dict[tuple[int, int], bytes] = {}
        self._files: dict[tuple[int, int], int] = {}
        appends, opened = options.get("open-mode", "").lower().startswith("a"), {}
        patterns = {1: options.get("output"), 2: options.get("error") or options.get("output")}
        for stream, pattern in patterns.items():
            for rank in range(tasks):
                if pattern in (None, "", "all", "-", str(rank)):
                    self._files[rank, stream] = stream
                elif pattern and pattern != "none" and not pattern.isdecimal():
                    if (path := os.path.normpath(name(pattern, rank))) not in opened:
                        opened[path] = open_output(path, appends=appends)
                    self._files[rank, stream] = opened[path]

    def write(self, rank: int, stream: int, data: bytes) -> None:
        if not self._is_raw:
            data = self._partial.pop((rank, stream), b"") + data
            whole = data.rfind(b"\n") + 1
            if len(data) - whole < _LONGEST_LINE:
                data, self._partial[rank, stream] = data[:whole], data[whole:]
        self._emit(rank, stream, data)

    def end(self, rank: int) -> None:
        for stream in 1, 2:
            self._emit(rank, stream, self._partial.pop((rank, stream), b""))

    def _emit(self, rank: int, stream: int, data: bytes) -> None:
        if data and (rank, stream) in self._files:
            if self._label:
                lines = data.removesuffix(b"\n").split(b"\n")
                data = b"".join(b"%*d: %b\n" % (self._label, rank, line) for line in lines)
            write_all(self._files[rank, stream], data)
