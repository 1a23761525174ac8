"""Finding a workload by the id that someone typed, and saying what they may have meant."""

from collections.abc import Iterable
from contextlib import aclosing, suppress

from berth.cli.pool import no_config, read_pool, suggest
from berth.cli.terminal import note
from berth.client.decisions import read_decision
from berth.client.history import read_backwards
from berth.client.values import End
from berth.engine import Engine
from berth.log import Bus
from berth.log.base import Log, LogError
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.explanation import Explanation
from berth.model.text import first_few, natural_order
from berth.runtime.clock import wall_clock
from berth.store import load_engine

# How far back to look for a workload that the scheduler does not hold.
_DECISIONS_SEARCHED = 100_000
# Comparing spellings is slow.
_IDS_COMPARED = 5000
_WARNINGS_SHOWN = 10


async def find_workload(log: Log, engine: Engine, id: str) -> Explanation | End | None:
    if found := engine.view.explain(id, max(engine.now, wall_clock())):
        return found
    key = id.encode(errors="replace")
    async with aclosing(read_backwards(log, topics.DECISIONS, _DECISIONS_SEARCHED)) as records:
        async for record in records:
            if record.key == key and isinstance(end := read_decision(record), End):
                return end
    return None


def unknown_workload(bus: Bus, engine: Engine, id: str) -> str:
    message = f"The pool {bus.pool} knows no workload {id}."
    if id in engine.view.queue_names():
        return f"{message} It is a queue: `berth workloads --queue {id}` lists its work."
    if hint := _meant(id, _live_ids(engine)):
        return message + hint
    if engine.config is None:
        return f"{message} {no_config(bus)}"
    return (
        f"{message} It may have finished long ago, or the scheduler may not have read it yet. "
        f"`berth workloads` lists the live ones, and {bus.pool}.{topics.INVALID} has invalid ones."
    )


async def corrections(log: Log, ids: Iterable[str], nodes: Iterable[str]) -> dict[str, str]:
    """What each unknown workload and node may have been meant to be."""
    try:
        engine = await load_engine(log)
    except BerthError:  # A producer need not have the right to read the state.
        return {}
    live, known = _live_ids(engine), [status.node for status in engine.view.nodes()]
    return {id: _meant(id, live) for id in ids} | {node: suggest(node, known) for node in nodes}


def warn_unless_live(bus: Bus, ids: Iterable[str]) -> None:
    with suppress(LogError):
        engine = read_pool(bus)
        live = set(_live_ids(engine))
        doubtful = [id for id in ids if id not in live]
        for id in doubtful[:_WARNINGS_SHOWN]:
            if engine.view.explain(id, engine.now):
                note(f"Warning: {id} has finished already.")
            else:
                note(f"Warning: {unknown_workload(bus, engine, id)}")
        if len(doubtful) > _WARNINGS_SHOWN:
            note(f"Warning: {len(doubtful) - _WARNINGS_SHOWN:,} more neither wait nor run.")


def _live_ids(engine: Engine) -> list[str]:
    """Arrays' own come last."""
    workloads = list(engine.view.workloads())
    arrays = dict.fromkeys(workload.array for workload in workloads if workload.array)
    return [*(workload.id for workload in workloads), *arrays]


def _meant(id: str, known: list[str]) -> str:
    # The tasks of an array, and a tenant's work, have longer ids than people type.
    if longer := sorted((other for other in known if id in other), key=natural_order):
        return f" Did you mean {first_few(longer)}?"
    return suggest(id, known[-_IDS_COMPARED:])
