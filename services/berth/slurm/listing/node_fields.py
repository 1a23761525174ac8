"""What `sinfo` can show of a partition's nodes."""

from collections.abc import Callable
from typing import NamedTuple

from berth.model.status import NodeStatus
from berth.slurm import SLURM_VERSION, amounts
from berth.slurm.features import features_of
from berth.slurm.hostlist import compress
from berth.slurm.listing.columns import Field, fixed
from berth.slurm.listing.nodes import SHORT_STATES, Partition, gres_of, node_reason, node_state
from berth.slurm.times import moment, short_duration


class Line(NamedTuple):
    partition: Partition
    nodes: list[NodeStatus]


def _of_first(
    value: Callable[[NodeStatus], object], otherwise: str = "n/a"
) -> Callable[[Line], object]:
    return lambda line: value(line.nodes[0]) if line.nodes else otherwise


def _least(amount: Callable[[NodeStatus], int]) -> Callable[[Line], str]:
    def text(line: Line) -> str:
        found = set(map(amount, line.nodes))
        return f"{min(found, default=0)}{'+' * (len(found) > 1)}"

    return text


def _cpus(node: NodeStatus) -> int:
    return amounts.whole(node.capacity, "cpu")


def _node_counts(line: Line) -> list[int]:
    """Allocated, idle, other and all."""
    states = [node_state(node) for node in line.nodes]
    busy, idle = (
        sum(state in ("mixed", "allocated", "draining") for state in states),
        states.count("idle"),
    )
    return [busy, idle, len(states) - busy - idle, len(states)]


def _cpu_counts(line: Line) -> str:
    used = [amounts.whole(node.allocated, "cpu") for node in line.nodes]
    pairs = zip(line.nodes, used, strict=True)
    idle = sum(_cpus(node) - busy for node, busy in pairs if node.state == "ready")
    total = sum(map(_cpus, line.nodes))
    return f"{sum(used)}/{idle}/{total - sum(used) - idle}/{total}"


def _limit(seconds: float | None, otherwise: str) -> str:
    return short_duration(seconds) if seconds else otherwise


def state_order(line: Line) -> int:
    return list(SHORT_STATES).index(node_state(line.nodes[0])) if line.nodes else 0


# Nodes share a line only if they agree in those of these that are shown.
DIVIDING: list[Field[Line]] = [
    Field(
        "P",
        "partition",
        "PARTITION",
        lambda line: line.partition.name + "*" * line.partition.is_default,
    ),
    Field("R", "partitionname", "PARTITION", lambda line: line.partition.name),
    Field("a", "available", "AVAIL", lambda line: "up" if line.partition.is_up else "down"),
    Field(
        "l",
        "time",
        "TIMELIMIT",
        lambda line: _limit(line.partition.queue.max_runtime_seconds, "infinite"),
    ),
    Field(
        "L",
        "defaulttime",
        "DEFAULTTIME",
        lambda line: _limit(line.partition.queue.default_runtime_seconds, "n/a"),
    ),
    Field("g", "groups", "GROUPS", lambda line: ",".join(line.partition.queue.members or ["all"])),
    Field(
        "t",
        "statecompact",
        "STATE",
        _of_first(lambda node: SHORT_STATES[node_state(node)]),
        state_order,
    ),
    Field("T", "statelong", "STATE", _of_first(node_state), state_order),
    Field("n", "nodehost", "HOSTNAMES", _of_first(lambda node: node.node)),
    Field("o", "nodeaddr", "NODE_ADDR", _of_first(lambda node: node.node)),
    Field("G", "gres", "GRES", _of_first(gres_of, "(null)")),
    Field("", "gresused", "GRES_USED", _of_first(lambda node: gres_of(node, used=True), "(null)")),
    Field(
        "f",
        "features",
        "AVAIL_FEATURES",
        _of_first(lambda node: ",".join(features_of(node)) or "(null)"),
    ),
    Field(
        "b",
        "features_act",
        "ACTIVE_FEATURES",
        _of_first(lambda node: ",".join(features_of(node)) or "(null)"),
    ),
    Field("E", "reason", "REASON", _of_first(node_reason)),
    Field("H", "timestamp", "TIMESTAMP", _of_first(lambda node: moment(node.start_time))),
    Field("", "allocmem", "ALLOCMEM", _of_first(lambda node: amounts.mebibytes(node.allocated))),
]
# And with --exact, in these too.
SIZES: list[Field[Line]] = [
    Field("c", "cpus", "CPUS", _least(_cpus)),
    Field("X", "sockets", "SOCKETS", _least(_cpus)),
    Field("z", "socketcorethread", "S:C:T", lambda line: f"{_least(_cpus)(line)}:1:1"),
    Field("m", "memory", "MEMORY", _least(lambda node: amounts.mebibytes(node.capacity))),
    Field(
        "e",
        "freemem",
        "FREE_MEM",
        _least(lambda node: amounts.mebibytes(node.capacity) - amounts.mebibytes(node.allocated)),
    ),
]
FIELDS: list[Field[Line]] = [
    *DIVIDING,
    *SIZES,
    Field("N", "nodelist", "NODELIST", lambda line: compress(node.node for node in line.nodes)),
    Field("D", "nodes", "NODES", lambda line: len(line.nodes)),
    Field("A", "nodeai", "NODES(A/I)", lambda line: "{}/{}".format(*_node_counts(line))),
    Field(
        "F", "nodeaiot", "NODES(A/I/O/T)", lambda line: "{}/{}/{}/{}".format(*_node_counts(line))
    ),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _cpu_counts),
    fixed("d", "disk", "TMP_DISK", "0"),
    fixed("h", "oversubscribe", "OVERSUBSCRIBE", "NO"),
    fixed("B", "maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    fixed("i", "reservation", "RESERVATION", ""),
    fixed("I", "priorityjobfactor", "PRIO_JOB_FACTOR", "1"),
    fixed("p", "prioritytier", "PRIO_TIER", "1"),
    fixed("O", "cpusload", "CPU_LOAD", "N/A"),
    fixed("r", "root", "ROOT", "no"),
    fixed("s", "size", "JOB_SIZE", "1-infinite"),
    fixed("u", "user", "USER", "Unknown"),
    fixed("U", "userlong", "USER", "Unknown"),
    fixed("v", "version", "VERSION", SLURM_VERSION),
    fixed("w", "weight", "WEIGHT", "1"),
    fixed("Y", "cores", "CORES", "1"),
    fixed("Z", "threads", "THREADS", "1"),
]
