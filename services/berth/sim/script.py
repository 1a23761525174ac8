"""A script: the events that come from outside, and how each workload behaves once admitted."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import replace

from berth.importers.source import Job, Source
from berth.model.config import Config
from berth.model.errors import BerthError
from berth.model.events import NO_PAYLOAD, ConfigApplied, Event, Submitted
from berth.model.limits import MAX_NAME_LENGTH

# A payload with this key says how long the work runs, for a what-if in which it gets to start.
RUNTIME_KEY = "runtimeMs"


class Ending(NamedTuple):
    """How an attempt that is left alone ends, so many milliseconds after its admission."""

    after: int
    outcome: Literal["Succeeded", "Failed", "Stopped"] = "Succeeded"


class Behaviour(Struct, gc=False):
    # One for each attempt that is not evicted; the last repeats. With none, it runs for ever.
    endings: tuple[Ending, ...] = ()
    # Milliseconds from an eviction until it lets go.
    stop_after: int = 0


class Cue(NamedTuple):
    """An event, and when the scheduler gets it. A submission comes with its behaviour."""

    time: int
    event: Event
    behaviour: Behaviour | None = None


def start_of(source: Source) -> int:
    return source.jobs[0].time if source.start is None else source.start


def script_of(source: Source, config: Config) -> Iterator[Cue]:
    """The config, the nodes and then the jobs. The events are copies, for the engine to keep."""
    start = start_of(source)
    yield Cue(start, ConfigApplied(config, time=start))
    for node in source.nodes:
        yield Cue(start, replace(node, time=start))
    for job in source.jobs:
        yield cue_for(job, config)


def cue_for(job: Job, config: Config, suffix: str = "") -> Cue:
    """A job's submission, from its queue's tenant if it has one, with `suffix` after its id."""
    submission: Submitted = replace(job.submission, payload=_payload(job.run))
    if (queue := config.queues.get(submission.queue)) and queue.tenant:
        submission.tenant = queue.tenant
        submission.id = f"{queue.tenant}/{submission.id.removeprefix(queue.tenant + '/')}"
    submission.id += suffix
    if len(submission.id) > MAX_NAME_LENGTH:
        raise BerthError(f"the id {submission.id} is over {MAX_NAME_LENGTH} characters: shorten it")
    return Cue(job.time, submission, Behaviour(() if job.run is None else (Ending(job.run),)))


@lru_cache(maxsize=1024)
def _payload(run: int | None) -> Raw:
    return NO_PAYLOAD if run is None else Raw(f'{{"{RUNTIME_KEY}":{run}}}'.encode())
