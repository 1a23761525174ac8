"""A user's file, or `-` for standard input, as lines of text, however it was saved."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from berth.model import charsets
from berth.model.errors import BerthError

FileName = str | os.PathLike[str]
# Takes a sentence on what was assumed in reading a file.
OnNote = Callable[[str], None]

STANDARD_INPUT = "-"
MAX_LINE_LENGTH = 1 << 20

_GZIP = b"\x1f\x8b"
# How much of a file shows its encoding. Of a pipe, it is what has arrived so far.
_SAMPLE_BYTES = 4 << 20
# What the `surrogateescape` handler leaves in place of a byte that it cannot decode.
_UNDECODED = re.compile("[\udc80-\udcff]")


class FileError(BerthError):
    """A file that cannot be read. `line` counts from 1."""

    def __init__(self, path: FileName, line: int | None, problem: str) -> None:
        super().__init__(f"{place(path, line)}: {problem}")


class Line(NamedTuple):
    """A line without its ending. If it cannot be used, `fault` says why and `text` is empty."""

    number: int
    text: str
    fault: str | None = None


def place(path: FileName, line: int | None = None) -> str:
    """`pool.yaml:12`, as messages name a place in a file."""
    name = "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)
    return name if line is None else f"{name}:{line}"


def no_notes(_: str) -> None:
    pass


def scan_lines(
    path: FileName,
    max_length: int = MAX_LINE_LENGTH,
    *,
    is_json: bool = False,
    on_note: OnNote = no_notes,
) -> Iterator[Line]:
    """Stream every line, for readers that report a bad one and go on.

    JSON is Unicode, so there damage stays within its line: it makes the file neither binary nor
    one in a code page, which would garble all the other lines.
    """
    with _open_text(path, is_json, on_note) as file:
        number = 0
        while text := file.readline(max_length + 1):
            number += 1
            if len(text) > max_length and not text.endswith("\n"):
                yield Line(number, "", f"the line is over the limit of {max_length:,} characters")
                while (rest := file.readline(MAX_LINE_LENGTH)) and not rest.endswith("\n"):
                    pass
            elif text.isascii():
                yield Line(number, text.rstrip("\n"))
            elif undecoded := _UNDECODED.search(text):
                byte = ord(undecoded[0]) & 0xFF
                yield Line(number, "", f"byte 0x{byte:02x} is not UTF-8: save the file as UTF-8")
            else:
                # Files joined with `cat` have a byte order mark where each of them began.
                yield Line(number, text.rstrip("\n").lstrip("\ufeff"))


def read_lines(path: FileName, max_length: int = MAX_LINE_LENGTH) -> Iterator[str]:
    """Stream every line without its ending, and raise a `FileError` at the first bad one."""
    return (line.text for line in sound_lines(path, scan_lines(path, max_length)))


def read_text(path: FileName, max_length: int, on_note: OnNote = no_notes) -> str:
    return whole_text(path, scan_lines(path, max_length, on_note=on_note), max_length)


def sound_lines(path: FileName, lines: Iterable[Line]) -> Iterator[Line]:
    for line in lines:
        if line.fault:
            raise FileError(path, line.number, line.fault)
        yield line


def whole_text(path: FileName, lines: Iterable[Line], max_length: int) -> str:
    """Reading stops as soon as it is over `max_length` characters."""
    text = io.StringIO()
    for line in sound_lines(path, lines):
        if text.tell() + len(line.text) > max_length:
            raise FileError(path, None, f"the file is over the limit of {max_length:,} characters")
        text.write(line.text + "\n")
    return text.getvalue()


@contextmanager
def _open_text(path: FileName, is_json: bool, on_note: OnNote) -> Iterator[io.TextIOWrapper]:
    try:
        with ExitStack() as stack:
            is_input = os.fspath(path) == STANDARD_INPUT
            file = sys.stdin.fileno() if is_input else path
            stream: io.BufferedReader[Any] = stack.enter_context(
                io.BufferedReader(io.FileIO(file, closefd=not is_input), _SAMPLE_BYTES)
            )
            if stream.peek().startswith(_GZIP):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _SAMPLE_BYTES)
            encoding = charsets.encoding_of(
                stream.peek(), charsets.UNICODE if is_json else charsets.ANY
            )
            if encoding is None and not is_json:
                raise FileError(path, None, charsets.NOT_TEXT)
            if encoding in (None, "ascii"):  # What follows a start in ASCII need not be ASCII.
                encoding = "utf-8"
            elif not str(encoding).lower().startswith("utf"):
                remedy = "If names look wrong, save it as UTF-8"
                on_note(f"It is not UTF-8, and is read as {encoding}. {remedy}.")
            yield stack.enter_context(io.TextIOWrapper(stream, encoding, "surrogateescape"))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FileError(path, None, f"the gzip data is damaged or cut short ({error})") from None
    except UnicodeError:
        raise FileError(path, None, "this is not valid text: save the file as UTF-8") from None
    except OSError as error:
        raise FileError(path, None, f"cannot be read: {error.strerror or error}") from None
