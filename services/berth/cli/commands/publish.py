"""`berth publish`: a file of events, each to its topic."""

import asyncio
import select
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator

import click

from berth.cli.options import bus_options, tenant_option
from berth.cli.terminal import note, say
from berth.importers.event_lines import BadLine, read_events
from berth.importers.text import STANDARD_INPUT, FileError, place
from berth.log import Bus
from berth.log.base import Log, Message
from berth.log.layout import settings_of
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.events import ConfigApplied, ConfigRefused, Event, Tick
from berth.model.text import counted

_BATCH_BYTES = 1 << 20


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@tenant_option
@bus_options
def publish(files: tuple[str, ...], tenant: str | None, bus: Bus) -> None:
    """Send events, as JSON Lines, each to its topic. - is standard input.

    Each line is sent as written, at once: its `time` is not waited for, and ticks are left out.
    An invalid line is reported and skipped, and the exit status is then 1.
    """
    settings_of(topics.workloads_topic(tenant))  # Refuses a name that no topic can have.
    for file in files:
        if file.lower().endswith((".yaml", ".yml")):
            raise BerthError(f"{file} is YAML, not JSON Lines. For a config, use `berth apply`.")
    run = _Publication(tenant)
    try:
        asyncio.run(run.send(files, bus))
    except BerthError as error:
        raise BerthError(f"{error}\n{run.progress()}") from None
    except KeyboardInterrupt:
        note(run.progress())
        raise
    places = ", ".join(f"{count:,} to {bus.pool}.{topic}" for topic, count in run.sent.items())
    say(f"Published {counted(run.sent.total(), 'event')}{': ' if places else ''}{places}.")
    if run.faults:
        raise BerthError(f"Skipped {counted(run.faults, 'invalid line')}, named above.")


class _Publication:
    def __init__(self, tenant: str | None) -> None:
        self.sent: Counter[str] = Counter()
        self.faults = 0
        self._tenant = tenant
        self._batch: defaultdict[str, list[Message]] = defaultdict(list)
        self._sent_up_to: str | None = None

    def progress(self) -> str:
        if self._sent_up_to is None:
            return "No event is known to have been published."
        return f"Published {counted(self.sent.total(), 'event')}, up to {self._sent_up_to}."

    async def send(self, files: tuple[str, ...], bus: Bus) -> None:
        # asyncio would put Ctrl-C off until the next `await`, which a silent input never reaches.
        if STANDARD_INPUT in files and callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.default_int_handler)
        async with bus.open() as log:
            for file in files:
                await self._send_file(log, file)

    async def _send_file(self, log: Log, file: str) -> None:
        size = last = 0
        try:
            for last, event, data in self._valid_lines(file):
                if event is not None:
                    topic = topics.topic_of(event, self._tenant)
                    self._batch[topic].append((topics.key_of(event), data))
                    size += len(data)
                # A config goes ahead of the work below it, which may need its queues.
                if size >= _BATCH_BYTES or isinstance(event, ConfigApplied) or _may_block(file):
                    await self._flush(log, place(file, last))
                    size = 0
        except FileError:
            await self._flush(log, place(file, last))
            raise
        await self._flush(log, place(file, last))

    def _valid_lines(self, file: str) -> Iterator[tuple[int, Event | None, bytes]]:
        """Every line, with no event for one that is not to be sent."""
        for line in read_events(file):
            if isinstance(line, BadLine):
                note(str(line))
                self.faults += 1
                yield line.number, None, b""
                continue
            if isinstance(line.event, ConfigRefused):
                for problem in line.event.message.split("\n"):
                    where = place(file, line.number)
                    note(f"Warning: {where}: the scheduler will reject this config: {problem}")
            yield line.number, None if isinstance(line.event, Tick) else line.event, line.data

    async def _flush(self, log: Log, up_to: str) -> None:
        if self._batch:
            await log.publish(self._batch)
            self.sent.update({topic: len(messages) for topic, messages in self._batch.items()})
            self._batch, self._sent_up_to = defaultdict(list), up_to


def _may_block(file: str) -> bool:
    """Whether the next line may be long in coming, as from `tail -f`."""
    return file == STANDARD_INPUT and not select.select([sys.stdin], [], [], 0)[0]
