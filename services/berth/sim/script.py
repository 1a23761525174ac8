"""A script: the events that come from outside, and how each workload behaves once admitted."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from heapq import merge
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import replace

from berth.importers.traces.event_source import Ids
from berth.importers.traces.source import RUNTIME_KEY, Change, Job, Source
from berth.model.config import Config
from berth.model.errors import BerthError
from berth.model.events import (
    NO_PAYLOAD,
    ConfigApplied,
    Event,
    NodeCordoned,
    NodeRemoved,
    Submitted,
)
from berth.model.indexes import Indexes, task_id
from berth.model.limits import MAX_NAME_LENGTH


class Ending(NamedTuple):
    """How an attempt that is left alone ends, so many milliseconds after its admission."""

    after: int
    outcome: Literal["Succeeded", "Failed", "Stopped"] = "Succeeded"


class Behaviour(Struct, gc=False):
    # One for each attempt that is not evicted; the last repeats. With none, it runs for ever.
    endings: tuple[Ending, ...] = ()
    # Milliseconds from an eviction until it lets go.
    stop_after: int = 0
    # Of an array, by index: the tasks that do not behave as the array says.
    tasks: "dict[int, Behaviour] | None" = None


class Arrival(NamedTuple):
    """An event, and when the scheduler gets it. A submission comes with its behaviour."""

    time: int
    event: Event
    behaviour: Behaviour | None = None


def start_of(source: Source) -> int:
    return source.jobs[0].time if source.start is None else source.start


def script_of(source: Source, config: Config) -> Iterator[Arrival]:
    """The config, the nodes and then the rest. The events are copies, for the engine to keep."""
    start = start_of(source)
    yield config_arrival(config, start)
    for node in source.nodes:
        yield Arrival(start, replace(node, time=start))
    yield from Requests(source, config).arrivals()


def config_arrival(config: Config, time: int) -> Arrival:
    """For virtual time, and so with no leases.

    Renewals that are never late would change no decision, and would never let the clock rest.
    """
    queues = {name: replace(queue, lease_seconds=None) for name, queue in config.queues.items()}
    return Arrival(time, ConfigApplied(replace(config, queues=queues), time=time))


class Requests:
    """A source's jobs and changes, sent by their queues' tenants, with `suffix` after each id."""

    def __init__(self, source: Source, config: Config, suffix: str = "") -> None:
        self._source, self._suffix = source, suffix
        # Under a config that sets the source's nodes aside, a topology would wait for ever.
        self._has_lost_nodes = source.config.settings.is_placing and not config.settings.is_placing
        self._tenants = {
            alias: queue.tenant
            for name, queue in config.queues.items()
            for alias in (name, *queue.aliases)
        }

    def arrivals(self, speed: float = 1) -> Iterator[Arrival]:
        """At one instant the jobs come first. Only their run times are divided by `speed`."""
        jobs = (self._submit(job, speed) for job in self._source.jobs)
        return merge(jobs, map(self._change, self._source.changes), key=attrgetter("time"))

    @cached_property
    def _ids(self) -> Ids:
        return Ids(job.submission for job in self._source.jobs)

    def _submit(self, job: Job, speed: float) -> Arrival:
        run = job.run if job.run is None or speed == 1 else round(job.run / speed)
        original = job.submission
        submission = replace(original, payload=_payload(run))
        submission.id, submission.tenant = self._name(original.id, original)
        if self._has_lost_nodes:
            submission.pod_sets = tuple(replace(pods, topology=None) for pods in original.pod_sets)
        if original.after:
            submission.after = tuple(
                replace(each, id=self._name(each.id, self._ids.find(each.id) or original)[0])
                for each in original.after
            )
        if original.array:
            _checked(task_id(submission.id, max(Indexes(original.array.indexes))))
        return Arrival(job.time, submission, Behaviour(() if run is None else (Ending(run),)))

    def _change(self, original: Change) -> Arrival:
        change = replace(original)
        if not isinstance(change, NodeCordoned | NodeRemoved) and (
            submission := self._ids.find(change.id)
        ):
            change.id, change.tenant = self._name(change.id, submission)
        return Arrival(change.time or 0, change)

    def _name(self, id_: str, submission: Submitted) -> tuple[str, str | None]:
        """What an id is called in this run, and who may speak of it."""
        tenant = submission.tenant
        if self._suffix:
            # A task is named after its array.
            is_task = submission.array is not None and id_.startswith(submission.id + "-")
            stem = len(submission.id if is_task else id_)
            id_ = id_[:stem] + self._suffix + id_[stem:]
        own_alias = f"{submission.namespace}/{submission.queue}"
        if owner := self._tenants.get(own_alias, self._tenants.get(submission.queue)):
            tenant = owner
            id_ = f"{tenant}/{id_.removeprefix(tenant + '/')}"
        return _checked(id_), tenant


def _checked(id_: str) -> str:
    if len(id_) > MAX_NAME_LENGTH:
        raise BerthError(f"the id {id_} is over {MAX_NAME_LENGTH} characters: shorten it")
    return id_


@lru_cache(maxsize=1024)
def _payload(run: int | None) -> Raw:
    return NO_PAYLOAD if run is None else Raw(f'{{"{RUNTIME_KEY}":{run}}}'.encode())
