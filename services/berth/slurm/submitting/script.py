"""A batch script and its `#SBATCH` lines."""

import codecs
import os
import re
import shlex
from typing import BinaryIO

from berth.slurm.arguments import Options, parse
from berth.slurm.submitting.options import SBATCH
from berth.slurm.terminal import BAD_OPTION, SlurmError, warn

_MAX_SCRIPT_BYTES = 4 << 20
_DIRECTIVE = re.compile(rb"^#SBATCH(.*)", re.MULTILINE)
_FIRST_COMMAND = re.compile(rb"^[ \t]*[^#\s]", re.MULTILINE)
_NEAR_MISS = re.compile(rb"^(?:[ \t]+#SBATCH|#sbatch)[ \t]+-", re.MULTILINE)
_OF_PBS = re.compile(rb"^#(PBS|BSUB)[ \t]+-", re.MULTILINE)
# What a word processor or a web page puts for a hyphen or a space.
_TYPOGRAPHIC = "\u2013", "\u2014", "\u2212", "\u00a0"
_MAX_DIRECTIVE_BYTES = 256 << 10


def read_script(file: BinaryIO) -> bytes:
    script = file.read(_MAX_SCRIPT_BYTES + 1).removeprefix(codecs.BOM_UTF8)
    if len(script) > _MAX_SCRIPT_BYTES:
        raise SlurmError("Batch script is over 4 MiB: keep its data in a file of its own")
    if not script.strip():
        raise SlurmError("Batch script is empty!")
    if script.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SlurmError("Batch script is in UTF-16: save it as UTF-8")
    if b"\0" in script:
        raise SlurmError("Batch script has a NULL character: submit a program with --wrap")
    if not re.match(rb"#![ \t]*\S", script):
        raise SlurmError(
            "This does not look like a batch script.  The first\n"
            "line must start with #! followed by the path to an interpreter.\n"
            "For instance: #!/bin/sh"
        )
    if b"\r\n" in script:
        raise SlurmError(
            "Batch script contains DOS line breaks (\\r\\n)\n"
            "instead of expected UNIX line breaks (\\n)."
        )
    if b"\r" in script.partition(b"\n")[0]:
        raise SlurmError("Batch script has old Mac line breaks (\\r): save it with UNIX ones (\\n)")
    return script


def has_directives(start_of_file: bytes) -> bool:
    return _DIRECTIVE.search(start_of_file) is not None


def directives(script: bytes, *, ignores_pbs: bool) -> Options:
    """As for Slurm, they end at the first command."""
    end = found.start() if (found := _FIRST_COMMAND.search(script)) else len(script)
    words: list[str] = []
    size = 0
    for match in _DIRECTIVE.finditer(script, 0, end):
        if (size := size + len(match[0])) > _MAX_DIRECTIVE_BYTES:
            raise SlurmError("Batch script has over 256 KiB of #SBATCH lines: leave some out")
        try:
            words += shlex.split(os.fsdecode(match[1]), comments=True)
        except ValueError as error:
            raise SlurmError(f"line {_line(script, match)}: {error}", BAD_OPTION) from None
    # A later one is often in a script that this one writes.
    if (late := _DIRECTIVE.search(script, end)) and b"<<" not in script[: late.start()]:
        warn(f"line {_line(script, late)} is ignored: #SBATCH lines must come before any command")
    if near := _NEAR_MISS.search(script, 0, end):
        warn(f"line {_line(script, near)} is ignored: a directive has `#SBATCH` at the start")
    if not (words or ignores_pbs) and (other := _OF_PBS.search(script, 0, end)):
        raise SlurmError(
            f"line {_line(script, other)}: #{other[1].decode()} lines are not supported: "
            "write them as #SBATCH lines, or give --ignore-pbs"
        )
    arguments = parse(SBATCH, words, stops=True, status=BAD_OPTION)
    if arguments.rest:
        raise _stray(arguments.rest[0])
    return arguments.options


def _stray(word: str) -> SlurmError:
    if word.lower() in ("hetjob", "packjob"):
        return SlurmError("hetjob is not supported: submit each part as a job of its own")
    problem = f"Invalid directive found in batch script: {word[:60]}"
    if word.startswith(_TYPOGRAPHIC):
        problem += "\nIt starts with a typographic dash or space: type that again"
    return SlurmError(problem, BAD_OPTION)


def _line(script: bytes, match: re.Match[bytes]) -> int:
    return script.count(b"\n", 0, match.start()) + 1
