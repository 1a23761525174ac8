"""The whole pipeline in one process, on a temporary log, with a small story for a load."""

import asyncio
import random
from collections.abc import Callable
from pathlib import Path

from berth.importers.traces.source import Job, Source
from berth.log import Bus
from berth.log.base import Log
from berth.model import topics
from berth.model.config import Config, Preemption, Queue, Quota, Settings
from berth.model.events import NodeStats, PodSet, Submitted
from berth.model.quantity import Resources
from berth.model.resources import NVIDIA_GPU
from berth.model.summaries import ClassSummary, QueueSummary, Summary
from berth.recorder import service as recorder
from berth.runtime.context import Context
from berth.runtime.tasks import run_together
from berth.scheduler import service as scheduler
from berth.sim.live import Load
from berth.summary.report import Report
from berth.wire.codec import decoder

STORY = (
    "Two teams, vision and speech, each own 8 of 16 GPUs on two pretend nodes.",
    "  0s  vision submits a sweep of small jobs, and borrows the GPUs that speech leaves idle.",
    "  2s  speech submits training gangs of 8 GPUs, and takes its own back by eviction.",
    "  3s  vision submits urgent jobs, which preempt its own sweep.",
)

_SAMPLE_SEED = 1


def sample_load() -> Source:
    def job(queue: str, class_: str, n: int, at: int, run: int, pods: int, priority: int) -> Job:
        submission = Submitted(
            time=at,
            id=f"{class_}-{n}",
            queue=queue,
            class_=class_,
            priority=priority,
            pod_sets=(PodSet(count=pods, requests=Resources.parse({NVIDIA_GPU: 1})),),
        )
        return Job(submission, run)

    lengths = random.Random(_SAMPLE_SEED)
    jobs = [job("vision", "sweep", n, 5 * n, lengths.randint(300, 700), 1, 0) for n in range(120)]
    jobs += [job("speech", "training", n, 2000 + 700 * n, 600, 8, 0) for n in range(3)]
    jobs += [job("vision", "urgent", n, 3000 + 200 * n, 300, 2, 100) for n in range(4)]
    team = Queue(
        cohort="lab",
        quotas=(Quota("default", Resources.parse({NVIDIA_GPU: 8})),),
        preemption=Preemption(within_queue="LowerPriority", reclaim_within_cohort="Any"),
    )
    config = Config(queues={"vision": team, "speech": team}, settings=Settings(placement="Pack"))
    nodes = [NodeStats(f"gpu-{n}", Resources.parse({NVIDIA_GPU: 8}), static=True) for n in (1, 2)]
    return Source("the sample load", sorted(jobs, key=lambda each: each.time), config, nodes)


async def run_demo(
    directory: Path, source: Source, report: Report, on_progress: Callable[[int], None]
) -> Summary:
    """The figures by queue and class are those that the recorder published."""
    bus = Bus(str(directory / "log.db"), "demo")
    result: asyncio.Future[Summary] = asyncio.Future()

    async def play() -> None:
        async with bus.open() as log:
            await Load(log, source, source.config, report, on_progress=on_progress).run()
            result.set_result(await _as_recorded(log, report.finish().summary))

    await run_together(
        scheduler.serve(bus, scheduler.SchedulerSettings(), Context("scheduler", bus.pool)),
        recorder.serve(bus, recorder.RecorderSettings(), Context("recorder", bus.pool)),
        play(),
    )
    return result.result()


async def _as_recorded(log: Log, summary: Summary) -> Summary:
    decode: Callable[[bytes], QueueSummary | ClassSummary] = decoder(QueueSummary | ClassSummary)
    behind = len(summary.queues) + len(summary.classes)
    async with log.follow([topics.SUMMARIES]) as reader:
        while behind:
            for record in await reader.poll(100, 1):
                if record.value and (figures := decode(record.value)).seq == summary.seq:
                    behind -= 1
                    if isinstance(figures, QueueSummary):
                        summary.queues[figures.queue] = figures
                    else:
                        summary.classes[figures.class_] = figures
    return summary
