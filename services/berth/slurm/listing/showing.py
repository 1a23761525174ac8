"""`scontrol show`, and `scontrol ping`."""

from berth.model.text import plain
from berth.runtime.clock import wall_clock
from berth.slurm.changing import UNKNOWN
from berth.slurm.hostlist import expand
from berth.slurm.listing import records
from berth.slurm.listing.finding import MIN_JOB_AGE_SECONDS, Filters, add_details, find_jobs, ids_of
from berth.slurm.listing.nodes import partitions
from berth.slurm.listing.states import CODES
from berth.slurm.pool import Pool
from berth.slurm.terminal import SlurmError


async def show(pool: Pool, what: str, name: str | None, *, one_line: bool) -> int:
    if what == "config":
        grace = (await pool.config()).settings.eviction_grace_seconds
        print("\n".join(records.of_config(pool.name, grace)))
        return 0
    found = await {"jobs": _jobs, "nodes": _nodes, "partitions": _partitions}[what](pool, name)
    for lines in found:
        print(" ".join(map(plain, lines)) if one_line else "\n   ".join(map(plain, lines)) + "\n")
    if not found:
        print(f"No {what} in the system")
    return 0


async def _jobs(pool: Pool, id: str | None) -> list[list[str]]:
    since = None if id else wall_clock() - MIN_JOB_AGE_SECONDS * 1000
    jobs = await find_jobs(pool, Filters(ids_of([id] if id else []), CODES.keys(), since=since))
    if id and not jobs:
        raise SlurmError(f"slurm_load_jobs error: {UNKNOWN}", is_bare=True)
    await add_details(pool, jobs, admitted=True)
    return list(map(records.of_job, jobs))


async def _nodes(pool: Pool, names: str | None) -> list[list[str]]:
    nodes = {node.node: node for node in await pool.nodes()}
    members = {each.name: {node.node for node in each.nodes} for each in await partitions(pool)}
    found = []
    for name in expand(names) if names else nodes:
        if name not in nodes:
            raise SlurmError(f"Node {name} not found", is_bare=True)
        found.append(records.of_node(nodes[name], [p for p in members if name in members[p]]))
    return found


async def _partitions(pool: Pool, name: str | None) -> list[list[str]]:
    known = await partitions(pool)
    found = [each for each in known if name is None or name in each.names]
    if name and not found:
        raise SlurmError(f"Partition {name} not found", is_bare=True)
    return list(map(records.of_partition, found))


async def ping(pool: Pool) -> int:
    warnings = (await (await pool.queries()).outline()).warnings
    print(f"Slurmctld(primary) at {pool.name} is {'DOWN' if warnings else 'UP'}")
    return int(bool(warnings))
