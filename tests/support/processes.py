"""Real commands in real processes, and waiting for what they do."""

import asyncio
import inspect
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=60, what=None, interval=0.05):
    """Return the first true result of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition.__qualname__}")
        time.sleep(interval)
    return result


async def eventually(condition, timeout=90, what=None):
    """`wait_until` for asynchronous tests. `condition` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition}")
        await asyncio.sleep(0.05)


class Background(subprocess.Popen):
    """A process whose standard output and error both go to the file `log`."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        options.setdefault("stdin", subprocess.DEVNULL)
        with self.log.open("ab") as output:
            super().__init__(list(map(str, command)), stdout=output, stderr=output, **options)

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, text, timeout=60):
        """Wait until the process has printed `text`."""

        def printed():
            ended = self.poll() is not None
            found = text in self.output()
            assert found or not ended, f"It ended without printing {text!r}:\n{self.output()}"
            return found

        wait_until(printed, timeout, f"{text!r} in {self.log}")

    def stop(self, timeout=20):
        """End it with SIGTERM, even if it is suspended, or failing that with SIGKILL."""
        self.terminate()
        self.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            return self.wait(timeout)
        self.kill()
        return self.wait()


class Berth:
    """Runs the `berth` command. A `bus` reaches it through the environment."""

    def __init__(self, directory):
        self._directory = directory
        self.started = []

    def run(self, *args, bus=None, input=None, env=None, check=True, cwd=None, timeout=120):
        """Run to the end. The result's `stdout` and `stderr` are text; `input` may be bytes."""
        result = subprocess.run(
            self.command(*args),
            input=input.encode() if isinstance(input, str) else input or b"",
            env=self.environment(bus, env),
            cwd=cwd,
            capture_output=True,
            timeout=timeout,
        )
        result.stdout = result.stdout.decode(errors="replace")
        result.stderr = result.stderr.decode(errors="replace")
        assert result.returncode == 0 or not check, (
            f"berth {' '.join(map(str, args))} exited with {result.returncode}:\n"
            f"{result.stdout}{result.stderr}"
        )
        return result

    def start(self, *args, bus=None, env=None, **options):
        """Start a command in the background. It is stopped when the test ends."""
        return self.spawn(self.command(*args), env=self.environment(bus, env), **options)

    def spawn(self, command, **options):
        """Start any other program, to be stopped and shown likewise."""
        process = Background(command, self._directory / f"{len(self.started)}.log", **options)
        self.started.append(process)
        return process

    def stop_all(self):
        for process in reversed(self.started):
            process.stop()

    @staticmethod
    def command(*args):
        return [sys.executable, "-m", "berth", *map(str, args)]

    @staticmethod
    def environment(bus=None, env=None):
        variables = dict(os.environ, PYTHONUNBUFFERED="1")
        if bus is not None:
            variables |= {"BERTH_BUS": bus.address, "BERTH_POOL": bus.pool}
            if bus.kafka_config:
                variables["BERTH_KAFKA_CONFIG"] = str(bus.kafka_config)
        return variables | {name: str(value) for name, value in (env or {}).items()}
