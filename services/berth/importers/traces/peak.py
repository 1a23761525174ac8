"""A config for a trace that does not say how large its cluster is."""

from collections import Counter
from collections.abc import Iterable, Sequence

from berth.importers.traces.source import Job, Source
from berth.model.config import Config, Queue, Quota
from berth.model.quantity import MILLI, Resources


def total_requests(job: Job) -> Counter[str]:
    """The most that it may hold at once."""
    total: Counter[str] = Counter()
    array, copies = job.submission.array, job.workloads
    if array and array.max_running:
        copies = min(copies, array.max_running)
    for pods in job.submission.all_pod_sets():
        for name, milli in pods.requests.pairs:
            total[name] += copies * pods.count * milli
    return total


def peak_usage(jobs: Iterable[Job]) -> Resources:
    """The most that was in use at once, with each job at its recorded start or its submission."""
    changes: dict[str, Counter[int]] = {}
    for job in jobs:
        start = job.time if job.recorded_start is None else job.recorded_start
        for name, milli in total_requests(job).items():
            by_time = changes.get(name) or changes.setdefault(name, Counter())
            by_time[start] += milli
            by_time[start + (job.run or 1)] -= milli
    peaks = dict.fromkeys(changes, 0)
    for name, by_time in changes.items():
        level = 0
        for time in sorted(by_time):
            level += by_time[time]
            peaks[name] = max(peaks[name], level)
    return Resources(peaks)


def sized_to_peak(kind: str, jobs: list[Job]) -> Source:
    config, note = config_for_peak(jobs)
    return Source(kind, jobs, config, config_note=note)


def config_for_peak(jobs: Sequence[Job]) -> tuple[Config, str]:
    """The config, and a note that says how it was made."""
    peak = peak_usage(jobs)
    names = sorted({job.submission.queue for job in jobs})

    def share(milli: int, index: int) -> int:
        return (-(-milli // MILLI) + len(names) - 1 - index) // len(names) * MILLI

    queues = {
        name: Queue(
            cohort="cluster" if len(names) > 1 else None,
            quotas=(Quota("default", Resources({r: share(m, index) for r, m in peak.pairs})),),
        )
        for index, name in enumerate(names)
    }
    sharing = f", in equal shares that {len(names):,} queues lend each other" * (len(names) > 1)
    note = f"The quota is the trace's peak use ({peak}){sharing}. Give --config for your own."
    return Config(queues=queues), note
