"""The pages under docs/, and a shell that runs what they show."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.support.processes import ROOT, wait_until


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


class Shell:
    """One bash, so that variables and background jobs last from block to block."""

    def __init__(self, bash):
        self._bash = bash
        self._blocks = 0

    def run(self, block):
        """What the block printed. A command that fails, fails the test."""
        self._blocks += 1
        start, end = len(self._bash.output()), f"[end of block {self._blocks}]"
        self._bash.stdin.write(f"{{\n{block}\n}} </dev/null; echo '{end}'\n".encode())
        self._bash.stdin.flush()
        self._bash.wait_for(end, timeout=180)
        return self._bash.output()[start:].partition(end)[0]

    def run_until(self, block, *texts):
        """Repeat a block that only looks, as a reader would, until it prints all the `texts`."""

        def shown():
            output = " ".join(self.run(block).split())
            return all(text in output for text in texts)

        wait_until(shown, what=f"{texts} from {block!r}", interval=0.2)


@contextmanager
def open_shell(berth, directory, bus=None):
    """A shell in `directory`, whose `berth` and `python` are those under test."""
    programs = directory / ".bin"
    programs.mkdir()
    for name, command in (("berth", berth.command()), ("python", [sys.executable])):
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (programs / name).chmod(0o755)
    bash = berth.spawn(
        ["bash", "-e"],
        stdin=subprocess.PIPE,
        cwd=directory,
        env=berth.environment(bus, {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}),
        start_new_session=True,
    )
    try:
        yield Shell(bash)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGTERM)
        bash.stdin.close()
