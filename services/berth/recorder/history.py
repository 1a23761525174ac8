"""What stands in for expired decisions, for the recorder and for a report alike."""

from berth.client.decisions.reading import decisions_span
from berth.log.base import Log
from berth.model.config import Config
from berth.store import load_engine


async def config_after_expiry(log: Log) -> Config | None:
    """The config in force, if the oldest decisions have expired and may have taken it along."""
    return (await load_engine(log)).config if (await decisions_span(log)).start else None
