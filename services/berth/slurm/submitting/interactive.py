"""`srun` outside a job: it submits one, and stands in for its input and output."""

import asyncio
import binascii
import os
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path

from berth.client.output.logs import read_output
from berth.client.output.messages import messenger_for
from berth.client.producing.changes import cancellation
from berth.client.values import NotAdmitted, Result
from berth.model.errors import BerthError
from berth.runtime.tasks import cancel_and_wait
from berth.slurm.arguments import Options
from berth.slurm.job.processes import write_all
from berth.slurm.job.streams import INPUT, Splitter
from berth.slurm.pool import Pool, on_pool
from berth.slurm.submitting.sending import submit
from berth.slurm.submitting.workload import Task
from berth.slurm.terminal import SlurmError, note, warn

# These are for the `srun` that the job runs, and the others for the job.
_OF_THE_STEP = (
    "distribution", "error", "input", "kill-on-bad-exit", "label", "multi-prog", "open-mode",
    "output", "overcommit", "unbuffered",
)  # fmt: skip
_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_QUIET_SECONDS = 1.0
# As base64 it fits a message.
_INPUT_BYTES = 2200


def run_as_job(options: Options, command: list[str]) -> int:
    name, shown = Path(command[0]).name or "srun", " ".join(command)
    if "pty" in options and os.isatty(0):
        size = os.get_terminal_size(0)
        task = Task("pty", name, b"", command, shown, (size.lines, size.columns))
    else:
        of_step = {name: options[name] for name in _OF_THE_STEP if name in options}
        if not (_reads_input(options) or "input" in of_step):
            of_step["input"] = "none"
        passed = [f"--{name}={value}" if value else f"--{name}" for name, value in of_step.items()]
        task = Task("srun", name, b"", [*passed, "--export=ALL", "--", *command], shown)
    return on_pool(lambda pool: _run(pool, options, task))


def _reads_input(options: Options) -> bool:
    source = options.get("input", "all")
    is_empty = os.path.samestat(os.fstat(0), Path(os.devnull).stat())
    return not is_empty and (source in ("all", "-") or source.isdecimal())


async def _run(pool: Pool, options: Options, task: Task) -> int:
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    if (number := await submit(pool, options, task, "Unable to allocate resources")) is None:
        return 0
    for each in _ENDING_SIGNALS:
        loop.add_signal_handler(each, signals.put_nowait, each)
    ended = asyncio.create_task(signals.get())
    attending = asyncio.create_task(_attend(pool, options, task, number))
    await asyncio.wait([attending, ended], return_when=asyncio.FIRST_COMPLETED)
    if attending.done() and not attending.exception():
        return attending.result()
    await cancel_and_wait(attending)
    await pool.answers([cancellation(number, pool.tenant)])
    if not ended.done():
        return attending.result()
    note(f"Job allocation {number} has been revoked")
    return 128 + ended.result()


async def _attend(pool: Pool, options: Options, task: Task, number: str) -> int:
    id, tracker = pool.full_id(number), pool.producer.tracker
    try:
        await _admitted(pool, options, number)
    except NotAdmitted as refusal:
        raise SlurmError(f"Unable to allocate resources: {refusal}") from None
    feeding = asyncio.create_task(_pass_input(pool, id)) if _reads_input(options) else None
    splitter = Splitter()
    try:
        with _raw_terminal(task.kind == "pty"):
            async with aclosing(read_output(pool.target, tracker, id, follow=True)) as outputs:
                async for output in outputs:
                    for stream, data in (
                        [(2, output.data)] if output.rank else splitter.split(output.data)
                    ):
                        write_all(stream, data)
    finally:
        if feeding:
            await cancel_and_wait(feeding)
    (result,) = await tracker.results([id])
    return _status(result)


async def _admitted(pool: Pool, options: Options, number: str) -> None:
    admission = asyncio.create_task(pool.producer.tracker.admission(pool.full_id(number)))
    patience = options.get("immediate", "")
    try:
        await asyncio.wait(
            [admission], timeout=int(patience) if patience.isdecimal() else _QUIET_SECONDS
        )
        if admission.done() or ("quiet" in options and "immediate" not in options):
            await admission
        elif "immediate" in options:
            raise SlurmError("Unable to allocate resources: Requested nodes are busy")
        else:
            note(f"job {number} queued and waiting for resources")
            await admission
            note(f"job {number} has been allocated resources")
    finally:
        admission.cancel()


async def _pass_input(pool: Pool, id: str) -> None:
    loop, messenger = asyncio.get_running_loop(), messenger_for(pool.target)
    chunks: asyncio.Queue[bytes] = asyncio.Queue(1)

    def read() -> None:
        data = b"."
        with suppress(RuntimeError, asyncio.CancelledError):  # The job has ended first.
            while data:
                data = b""
                with suppress(OSError):
                    data = os.read(0, _INPUT_BYTES)
                asyncio.run_coroutine_threadsafe(chunks.put(data), loop).result()

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            data = await chunks.get()
            await messenger.tell(id, f"{INPUT} {binascii.b2a_base64(data, newline=False).decode()}")
            if not data:
                return
    except BerthError as error:
        await asyncio.sleep(2 * _QUIET_SECONDS)  # Usually the job is over, and this is cancelled.
        warn(f"the job gets no more input: {error}")
    finally:
        await messenger.close()


@contextmanager
def _raw_terminal(is_wanted: bool) -> Iterator[None]:
    before = termios.tcgetattr(0) if is_wanted else None
    try:
        if before:
            tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        if before:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, before)


def _status(result: Result) -> int:
    if result.succeeded:
        return 0
    if result.outcome == "Failed" and result.exit_code and not result.reason:
        return result.exit_code
    note(f"error: job {result}")
    return result.exit_code or 128 + signal.SIGTERM
