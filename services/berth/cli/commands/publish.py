"""`berth publish`: a file of events, each to its topic."""

import asyncio
import select
import signal
import sys
from collections import Counter
from collections.abc import Iterator

import click

from berth.cli.options.common import pool_options, tenant_option
from berth.cli.rendering.terminal import note, say
from berth.client.decisions.watching import pool_name
from berth.client.producing.producer import BaseProducer, producer_for
from berth.client.target import Target
from berth.importers.event_lines import BadLine, read_events
from berth.importers.text import STANDARD_INPUT, FileError, place
from berth.log.layout import settings_of
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.events import ConfigApplied, ConfigRefused, Event, Tick
from berth.model.text import counted

_BATCH_BYTES = 1 << 20
_REFUSALS_SHOWN = 20


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@tenant_option
@pool_options
def publish(files: tuple[str, ...], tenant: str | None, target: Target) -> None:
    """Send events, as JSON Lines, each to its topic. - is standard input.

    Each line is sent as written, at once: its `time` is not waited for, and ticks are left out.
    An invalid line is reported and skipped, and the exit status is then 1. So is an event that
    is refused, if it goes through a server, which passes on the answers.
    """
    settings_of(topics.workloads_topic(tenant))  # Refuses a name that no topic can have.
    for file in files:
        if file.lower().endswith((".yaml", ".yml")):
            raise BerthError(f"{file} is YAML, not JSON Lines. For a config, use `berth apply`.")
    run = _Publication(tenant)
    try:
        asyncio.run(run.send(files, target))
    except BerthError as error:
        raise BerthError(f"{error}\n{run.progress()}") from None
    except KeyboardInterrupt:
        note(run.progress())
        raise
    places = ", ".join(f"{count:,} to {run.pool}.{topic}" for topic, count in run.sent.items())
    say(f"Published {counted(run.sent.total(), 'event')}{': ' if places else ''}{places}.")
    failures = [f"Skipped {counted(run.faults, 'invalid line')}, named above."] * bool(run.faults)
    if run.refused:
        which = "named" if run.refused <= _REFUSALS_SHOWN else f"the first {_REFUSALS_SHOWN}"
        verb = "was" if run.refused == 1 else "were"
        failures.append(f"{counted(run.refused, 'more event')} {verb} refused, {which} above.")
    if failures:
        raise BerthError("\n".join(failures))


class _Publication:
    def __init__(self, tenant: str | None) -> None:
        self.sent: Counter[str] = Counter()
        self.faults = self.refused = 0
        self.pool = ""
        self._tenant = tenant
        # By the number of its line.
        self._batch: dict[int, tuple[Event, bytes]] = {}
        self._sent_up_to: str | None = None

    def progress(self) -> str:
        if self._sent_up_to is None:
            return "No event is known to have been published."
        return f"Published {counted(self.sent.total(), 'event')}, up to {self._sent_up_to}."

    async def send(self, files: tuple[str, ...], target: Target) -> None:
        # asyncio would put Ctrl-C off until the next `await`, which a silent input never reaches.
        if STANDARD_INPUT in files and callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.default_int_handler)
        async with producer_for(target) as producer:
            self.pool = await pool_name(target)
            for file in files:
                await self._send_file(producer, file)

    async def _send_file(self, producer: BaseProducer, file: str) -> None:
        size = last = 0
        try:
            for last, event, data in self._valid_lines(file):
                if event is not None:
                    self._batch[last] = event, data
                    size += len(data)
                # A config goes ahead of the work below it, which may need its queues.
                if size >= _BATCH_BYTES or isinstance(event, ConfigApplied) or _may_block(file):
                    await self._flush(producer, file, last)
                    size = 0
        except FileError:
            await self._flush(producer, file, last)
            raise
        await self._flush(producer, file, last)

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

    async def _flush(self, producer: BaseProducer, file: str, last: int) -> None:
        if not self._batch:
            return
        refusals = await producer.publish([*self._batch.values()], self._tenant)
        for at, (number, (event, _)) in enumerate(self._batch.items()):
            if at not in refusals:
                self.sent[topics.topic_of(event, self._tenant)] += 1
                continue
            self.refused += 1
            if self.refused <= _REFUSALS_SHOWN:
                note(f"{place(file, number)}: {refusals[at].message}")
        self._batch, self._sent_up_to = {}, place(file, last)


def _may_block(file: str) -> bool:
    """Whether the next line may be long in coming, as from `tail -f`."""
    return file == STANDARD_INPUT and not select.select([sys.stdin], [], [], 0)[0]
