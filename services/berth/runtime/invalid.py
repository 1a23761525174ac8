"""Answering a message that a service cannot use."""

from prometheus_client import Counter

from berth.log.base import Message, Record
from berth.model import topics
from berth.runtime.context import Context
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, InvalidNotice

_FIRST_BYTES = 256
_MAX_MESSAGE_LENGTH = 1000
_LOG_EVERY_MILLIS = 10_000


def invalid_notice(
    topic: str, partition: int, offset: int, data: bytes | None, error: InvalidEvent
) -> InvalidNotice:
    """The notice for `data`, which came from the topic with the full name `topic`."""
    return InvalidNotice(
        topic=topic,
        partition=partition,
        offset=offset,
        reason=error.cause,
        message=str(error)[:_MAX_MESSAGE_LENGTH].encode(errors="backslashreplace").decode(),
        first_bytes=(data or b"")[:_FIRST_BYTES].decode(errors="backslashreplace"),
    )


class InvalidMessages:
    """Makes, counts and logs a service's notices. Make one for each service."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._quiet_until = 0
        self._counter = Counter(
            "berth_invalid_events_total",
            "Messages that could not be used.",
            ["topic", "reason"],
            registry=context.registry,
        )

    def notice(self, record: Record, error: InvalidEvent) -> InvalidNotice:
        topic = f"{self._context.pool}.{record.topic}"
        return invalid_notice(topic, record.partition, record.offset, record.value, error)

    @staticmethod
    def message(notice: InvalidNotice) -> Message:
        """What to write to the invalid topic."""
        return notice.topic.encode(errors="replace"), encode(notice)

    def count(self, notice: InvalidNotice, topic: str | None = None) -> None:
        """Call once the notice is written. `topic` replaces the notice's own as the label."""
        if topic is None:
            topic = topics.family(notice.topic.removeprefix(f"{self._context.pool}."))
        self._counter.labels(topic, notice.reason).inc()
        # A flood of bad messages must not become a flood of log lines.
        if (now := self._context.uptime()) >= self._quiet_until:
            self._quiet_until = now + _LOG_EVERY_MILLIS
            self._context.logger.warning(
                f"skipped an invalid message; {self._context.pool}.{topics.INVALID} lists them all",
                topic=notice.topic,
                offset=notice.offset,
                cause=notice.message,
            )
