"""Which decisions the figures are made from, for the recorder and for a report alike."""

from berth.client.decisions import decision_in, decisions_span
from berth.log.base import Log, Record
from berth.model.config import Config
from berth.model.decisions import AnyDecision
from berth.model.limits import FORMAT_VERSION
from berth.store import load_engine
from berth.wire.events import InvalidEvent


def countable_decision(record: Record) -> AnyDecision:
    """Raises `InvalidEvent` for a newer format too, whose amounts may mean something else."""
    decision = decision_in(record)
    if decision.v > FORMAT_VERSION:
        raise InvalidEvent("version", f"the decision has format {decision.v}: upgrade Berth")
    return decision


async def config_after_expiry(log: Log) -> Config | None:
    """The config in force, if the oldest decisions have expired and may have taken it along."""
    return (await load_engine(log)).config if (await decisions_span(log)).start else None
