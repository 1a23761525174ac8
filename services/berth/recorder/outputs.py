"""What the recorder writes, in messages and commits of a bounded size."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import nlargest
from itertools import chain

from berth.log.base import Batch, Message
from berth.model import topics
from berth.model.summaries import ClassSummary, QueueSummary
from berth.recorder.checkpoint import is_chunk
from berth.summary.figures import summarize_some
from berth.summary.fold import Fold
from berth.wire.codec import encode

# With the longest names, a summary then stays under 1 MiB.
MAX_PUBLISHED_RESOURCES = 256
# Even a broker with a low quota takes this much well within a transaction's time.
COMMIT_BYTES = 2 << 20


def summaries(fold: Fold, queues: list[str], classes: list[str]) -> Iterator[Message]:
    by_queue, by_class = summarize_some(fold.ledger(), queues, classes)
    yield from ((f"queue/{each.queue}".encode(), encode(_bounded(each))) for each in by_queue)
    yield from ((f"class/{each.class_}".encode(), encode(_bounded(each))) for each in by_class)


def _bounded(summary: QueueSummary | ClassSummary) -> QueueSummary | ClassSummary:
    used: Mapping[str, int] = summary.wasted_seconds
    if isinstance(summary, QueueSummary):
        used = {name: figures.used_seconds for name, figures in summary.resources.items()}
    if len(used) > MAX_PUBLISHED_RESOURCES:
        kept = set(nlargest(MAX_PUBLISHED_RESOURCES, used, key=used.__getitem__))
        summary.omitted_resources = len(used) - len(kept)
        summary.wasted_seconds = {k: v for k, v in summary.wasted_seconds.items() if k in kept}
        if isinstance(summary, QueueSummary):
            summary.resources = {k: v for k, v in summary.resources.items() if k in kept}
    return summary


def in_commits(
    checkpoint: list[Message], notices: list[Message], figures: Iterator[Message]
) -> Iterator[Batch]:
    """One commit, unless that would be large.

    The notices go with the checkpoint's head, so that each is written once. The summaries follow
    it, so that none is ahead of what a crash would recover.
    """
    parts = ({topics.RECORDER_STATE: [part]} for part in checkpoint if is_chunk(part))
    ending = [message for message in checkpoint if not is_chunk(message)]
    closing = {topics.RECORDER_STATE: ending} | ({topics.INVALID: notices} if notices else {})
    batch: dict[str, list[Message]] = defaultdict(list)
    size = 0
    for unit in chain(parts, [closing], ({topics.SUMMARIES: [each]} for each in figures)):
        added = sum(len(value or b"") for messages in unit.values() for _, value in messages)
        if batch and size + added > COMMIT_BYTES:
            yield batch
            batch, size = defaultdict(list), 0
        for topic, messages in unit.items():
            batch[topic] += messages
        size += added
    yield batch
