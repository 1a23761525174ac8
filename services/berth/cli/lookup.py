"""Finding a workload by the id that someone typed, and saying what they may have meant."""

from collections.abc import Iterable
from contextlib import aclosing, suppress

from berth.cli.pool import load_pool, no_config, read_backwards, suggest
from berth.cli.terminal import note
from berth.client.decisions import read_decision
from berth.engine import Engine
from berth.log import Bus
from berth.log.base import Log, LogError
from berth.model import topics
from berth.model.decisions import Finished, Rejected
from berth.model.explanation import Explanation
from berth.model.text import first_few, natural_order
from berth.runtime.clock import wall_clock

# How far back to look for a workload that the scheduler does not hold.
_DECISIONS_SEARCHED = 100_000
# Comparing spellings is slow.
_IDS_COMPARED = 5000
_WARNINGS_SHOWN = 10


async def find_workload(
    log: Log, engine: Engine, id: str
) -> Explanation | Rejected | Finished | None:
    if found := engine.view.explain(id, max(engine.now, wall_clock())):
        return found
    key = id.encode(errors="replace")
    async with aclosing(read_backwards(log, topics.DECISIONS, _DECISIONS_SEARCHED)) as records:
        async for record in records:
            if record.key == key and isinstance(end := read_decision(record), Rejected | Finished):
                return end
    return None


def unknown_workload(bus: Bus, engine: Engine, id: str) -> str:
    message = f"The pool {bus.pool} knows no workload {id}."
    if id in engine.view.queue_names():
        return f"{message} It is a queue: `berth workloads --queue {id}` lists its work."
    ids = [workload.id for workload in engine.view.workloads()]
    # The members of an array, and a tenant's work, have longer ids than people type.
    if longer := sorted((other for other in ids if id in other), key=natural_order):
        return f"{message} Did you mean {first_few(longer)}?"
    if engine.config is None:
        return f"{message} {no_config(bus)}"
    return message + (
        suggest(id, ids[-_IDS_COMPARED:])
        or " It may have finished long ago, or the scheduler may not have read it yet. "
        f"`berth workloads` lists the live ones, and {bus.pool}.{topics.INVALID} has invalid ones."
    )


async def warn_unless_live(bus: Bus, log: Log, ids: Iterable[str]) -> None:
    """Only a warning, since the scheduler may not have read a submission yet."""
    with suppress(LogError):  # A producer need not have the right to read the state.
        engine = await load_pool(log)
        live = {workload.id for workload in engine.view.workloads()}
        doubtful = [id for id in ids if id not in live]
        for id in doubtful[:_WARNINGS_SHOWN]:
            if engine.view.explain(id, engine.now):
                note(f"Warning: {id} has finished already.")
            else:
                note(f"Warning: {unknown_workload(bus, engine, id)}")
        if len(doubtful) > _WARNINGS_SHOWN:
            note(f"Warning: {len(doubtful) - _WARNINGS_SHOWN:,} more neither wait nor run.")
