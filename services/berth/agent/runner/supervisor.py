"""The parent of one pod's command. It ends only when all that the command started is gone.

It runs as a script, and imports nothing of Berth so that it starts quickly. Standard input brings
one line of JSON that says what to run, then `T` to terminate or `K` to kill. The end of that
input means that the agent is dead, and then the supervisor stops the command by itself.
"""

import ctypes
import json
import math
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

TERMINATE = b"T"
KILL = b"K"

_PR_SET_CHILD_SUBREAPER = 36
# For what a command leaves behind when it ends by itself.
_LEFTOVER_GRACE_SECONDS = 2.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Supervisor:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self._status: dict[str, Any] = {"v": order["v"]}
        self._terminated = False
        self._kill_time = math.inf
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_STOP_SIGNALS):
            signal.signal(number, lambda *_: None)
        self._inputs = [self._signals, sys.stdin.fileno()]
        if sys.platform == "linux":
            # Orphans come here and not to init, even those that left the session.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def run(self) -> None:
        try:
            child = subprocess.Popen(
                self._order["command"],
                cwd=self._order["cwd"],
                env=self._order["env"],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._refuse(error)
            return
        self._record(pid=child.pid, createTime=psutil.Process(child.pid).create_time())
        while self._reap(child.pid):
            if "exitCode" in self._status and not self._terminated:
                self._terminate(child.pid, _LEFTOVER_GRACE_SECONDS)
            if time.monotonic() >= self._kill_time:
                _signal_all(child.pid, signal.SIGKILL)
            self._listen(child.pid)
        self._record()

    def _refuse(self, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error
        if getattr(error, "filename", None) == self._order["cwd"]:
            code, message = 126, f"cannot enter the directory {self._order['cwd']!r}: {cause}"
        else:
            code = 127 if isinstance(error, FileNotFoundError) else 126
            message = f"cannot run {self._order['command'][0]!r}: {cause}"
        self._record(exitCode=code, message=message)
        print(f"berth: {message}", file=sys.stderr)

    def _reap(self, command: int) -> bool:
        """Collect the dead, and tell whether anything is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == command:
                code = os.waitstatus_to_exitcode(status)
                self._status |= {"exitCode": code, "interrupted": self._terminated}
                if code < 0:
                    message = f"killed by signal {-code} ({signal.strsignal(-code)})"
                    self._status |= {"exitCode": 128 - code, "message": message}

    def _listen(self, command: int) -> None:
        # While killing, look again soon: a process may have forked since the last look.
        timeout = max(0.05, min(self._kill_time - time.monotonic(), 3600))
        for source in select.select(self._inputs, [], [], timeout)[0]:
            data = os.read(source, 4096)
            if source == self._signals:
                if any(number in data for number in _STOP_SIGNALS):
                    self._terminate(command, self._order["grace"])
            elif not data:
                self._inputs.remove(source)
                self._terminate(command, self._order["grace"])
            else:
                self._terminate(command, 0 if KILL in data else math.inf)

    def _terminate(self, command: int, grace: float) -> None:
        self._kill_time = min(self._kill_time, time.monotonic() + grace)
        if not self._terminated and self._reap(command):
            self._terminated = True
            _signal_all(command, signal.SIGTERM)

    def _record(self, **fields: object) -> None:
        self._status |= fields
        path = Path(self._order["status"])
        draft = path.with_suffix(".draft")
        with suppress(OSError):  # A full disk must not leave the command without a supervisor.
            draft.write_text(json.dumps(self._status))
            draft.replace(path)


def _signal_all(group: int, number: int) -> None:
    """Signal each descendant once. The group is signalled as one, so no fork slips through."""
    in_group = False
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group:
                in_group = True
            else:
                process.send_signal(number)
    if in_group:
        with suppress(OSError):
            os.killpg(group, number)


if __name__ == "__main__":
    # Unbuffered, or a `T` right behind the line would be read with it and lost.
    line = bytearray()
    while byte := os.read(sys.stdin.fileno(), 1):
        if byte == b"\n":
            Supervisor(json.loads(line)).run()
            break
        line += byte
