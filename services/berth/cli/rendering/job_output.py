"""Showing what a job wrote."""

import codecs
import re
import sys
from collections.abc import Callable

from berth.model.text import plain

# All but line ends and tabs, which a terminal may act on.
_RUN_OF_TEXT = re.compile(r"[^\n\r\t]+")


def output_writer() -> Callable[[bytes], None]:
    """A pipe gets the bytes as they are. A terminal gets nothing that would control it."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    is_terminal = sys.stdout.isatty()

    def write(data: bytes) -> None:
        if is_terminal:
            sys.stdout.write(_RUN_OF_TEXT.sub(lambda match: plain(match[0]), decode(data)))
        else:
            sys.stdout.buffer.write(data)
        sys.stdout.flush()

    return write
