"""Reading the decisions topic in the same way for the recorder and for a report."""

import msgspec

from berth.client.decisions import decisions_span
from berth.log.base import Log, Record
from berth.model.config import Config
from berth.model.decisions import Decision
from berth.model.limits import FORMAT_VERSION, LATEST_TIME
from berth.store import load_engine
from berth.wire.codec import UNREADABLE, decode_decision
from berth.wire.events import InvalidEvent


def decision_in(record: Record) -> Decision:
    """Raises `InvalidEvent` for whatever else the record holds."""
    try:
        decision = decode_decision(record.value or b"")
    except msgspec.ValidationError as error:
        raise InvalidEvent("schema", f"not a decision: {error}") from None
    except UNREADABLE as error:
        raise InvalidEvent("json", f"not a decision: {error}") from None
    if decision.v > FORMAT_VERSION:
        raise InvalidEvent("version", f"the decision has format {decision.v}: upgrade Berth")
    if not 0 <= decision.time <= LATEST_TIME:
        raise InvalidEvent("limit", "the decision's time is out of range")
    return decision


async def config_after_expiry(log: Log) -> Config | None:
    """The config in force, if the oldest decisions have expired and may have taken it along."""
    return (await load_engine(log)).config if (await decisions_span(log)).start else None
