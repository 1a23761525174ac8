"""The operator's health check: a command that is run beside the heartbeats, and what it found."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from prometheus_client import Counter

from berth.agent.settings import HealthCheckSettings
from berth.model.limits import MAX_DEVICES_PER_NODE
from berth.runtime.context import Context

_NAMES_A_DEVICE = re.compile(rb"^[ \t]*faulty:[ \t]*(\S+)(.*)", re.MULTILINE | re.IGNORECASE)
_MAX_LINE_BYTES = 4096
_MAX_REASON_LENGTH = 200
# For the last of its output, which a process that left its group could hold open for ever.
_DRAIN_SECONDS = 1.0


class Verdict(NamedTuple):
    """Why the node is unfit, and the devices that were named, each with its reason."""

    fault: str | None = None
    devices: Mapping[str, str] = {}


class HealthCheck:
    def __init__(self, settings: HealthCheckSettings, node: str, context: Context) -> None:
        # A broken node must not take work just because its agent has restarted.
        self.verdict = Verdict("the first health check has not ended")
        self._settings = settings
        self._node = node
        self._logger = context.logger
        self._is_failing = False
        runs = Counter(
            "berth_agent_health_checks_total",
            "Runs of the health check.",
            ["result"],
            registry=context.registry,
        )
        self._runs = {result: runs.labels(result) for result in ("passed", "failed", "timed_out")}

    async def run(self) -> None:
        while True:
            try:
                await self._check()
            except OSError as error:
                self._note("failed", Verdict(f"the health check cannot start: {error.strerror}"))
            await asyncio.sleep(self._settings.interval_seconds)

    async def _check(self) -> None:
        limit = self._settings.timeout_seconds
        process, output = await asyncio.get_running_loop().subprocess_shell(
            _Output,
            self._settings.command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env={**os.environ, "BERTH_NODE": self._node},
            start_new_session=True,
        )
        try:
            try:
                await asyncio.wait([output.exited], timeout=limit)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.get_pid(), signal.SIGKILL)
            if not output.exited.done():
                self._note("timed_out", Verdict(f"the health check did not end in {limit:g} s"))
                # One that is stuck in a driver cannot be killed, and more of them would pile up.
                await output.exited
                return
            await asyncio.wait([output.closed], timeout=_DRAIN_SECONDS)
        finally:
            with suppress(PermissionError):
                process.close()
        if not (code := process.get_returncode()):
            self._note("passed", Verdict(None, output.devices))
            return
        how = f"exit code {code}" if code > 0 else f"signal {-code}"
        words = f": {output.last_line}" if output.last_line else ""
        self._note("failed", Verdict(f"the health check failed with {how}{words}", output.devices))

    def _note(self, result: str, verdict: Verdict) -> None:
        self._runs[result].inc()
        if verdict.fault and not self._is_failing:
            self._logger.warning("the node is closed to new work", reason=verdict.fault)
        elif self._is_failing and not verdict.fault:
            self._logger.info("the health check passes again")
        self.verdict, self._is_failing = verdict, bool(verdict.fault)


class _Output(asyncio.SubprocessProtocol):
    """Keeps what a verdict needs, however much the check prints."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.closed: asyncio.Future[None] = loop.create_future()
        self.devices: dict[str, str] = {}
        self.last_line = ""
        self._unfinished = b""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        lines, _, unfinished = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = unfinished[:_MAX_LINE_BYTES]
        for match in _NAMES_A_DEVICE.finditer(lines):
            if len(self.devices) >= MAX_DEVICES_PER_NODE:
                break
            self.devices[_text(match[1])] = _text(match[2])
        self.last_line = _text(lines.rstrip().rpartition(b"\n")[2]) or self.last_line

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.pipe_data_received(fd, b"\n")
        self.closed.set_result(None)

    def process_exited(self) -> None:
        if not self.exited.done():
            self.exited.set_result(None)


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace").strip()[:_MAX_REASON_LENGTH]
