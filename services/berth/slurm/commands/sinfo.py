"""Usage: sinfo [OPTIONS]

List the partitions and their nodes.

  -p PARTITIONS  -n NODES  -t STATES  -d  -r
  -N  -l  -s  -R  -e  -o FORMAT  -O FIELDS  -h  -S KEYS
"""

import os
import time

from berth.model.status import NodeStatus
from berth.model.text import natural_order
from berth.slurm.arguments import Arguments, Grammar, Options, parse, tells_of_itself
from berth.slurm.hostlist import expand
from berth.slurm.listing.columns import Format
from berth.slurm.listing.node_fields import DIVIDING, FIELDS, SIZES, Line, state_order
from berth.slurm.listing.nodes import OPEN_STATES, SHORT_STATES, Partition, node_state, partitions
from berth.slurm.pool import on_pool
from berth.slurm.terminal import SlurmError

_GRAMMAR = Grammar(
    """
    a|all M|clusters= d|dead e|exact federation o|format= O|Format= hide R|list-reasons local l|long
    N|Node n|nodes= noconvert h|noheader p|partition= r|responding S|sort= t|states= s|summarize
    """
)
# By the option, and without and with --long.
_FORMATS = {
    "summarize": ["%9P %.5a %.10l %.16F %N"] * 2,
    "Node": ["%#N %.6D %.#P %6t", "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"],
    "list-reasons": ["%20E %9u %19H %N", "%20E %12U %19H %6t %N"],
    "": ["%#P %.5a %.10l %.6D %.6t %N", "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"],
}
_STATE_FILTERS = {
    "all": set(SHORT_STATES),
    "idle": {"idle"},
    "mixed": {"mixed"},
    "allocated": {"allocated"},
    "drain": {"draining", "drained"},
    "draining": {"draining"},
    "drained": {"drained"},
    "down": {"down*"},
    "no_respond": {"down*"},
    **{name: set() for name in ("completing", "fail", "future", "maint", "reserved", "unknown")},
}


def main(words: list[str]) -> int:
    arguments = parse(_GRAMMAR, words)
    options = arguments.options
    if tells_of_itself(options, __doc__):
        return 0
    form = _format(options)
    lines = _lines(on_pool(partitions), arguments, form)
    form.sort(lines, options.get("sort") or ("N" if "Node" in options else ""))
    if "long" in options and "noheader" not in options:
        print(time.ctime())
    form.show(lines, has_header="noheader" not in options)
    return 0


def _format(options: Options) -> Format[Line]:
    short, long = options.get("format") or os.environ.get("SINFO_FORMAT"), options.get("Format")
    defaults = next(texts for name, texts in _FORMATS.items() if name in options or not name)
    return Format(FIELDS, "node", long or short or defaults["long" in options], is_long=bool(long))


def _lines(known: list[Partition], arguments: Arguments, form: Format[Line]) -> list[Line]:
    options, wanted = arguments.options, arguments.listed("partition")
    names, states = set(expand(options.get("nodes", ""))), _states(arguments)
    dividing = DIVIDING + SIZES if "exact" in options else DIVIDING
    shown = [column.field for column in form.columns if column.field in dividing]
    by_node = "Node" in options
    groups: dict[object, tuple[Partition, dict[str, NodeStatus]]] = {}
    for partition in known:
        if wanted and partition.names.isdisjoint(wanted):
            continue
        nodes = [
            n for n in partition.nodes if node_state(n) in states and (not names or n.node in names)
        ]
        lines = [Line(partition, [node]) for node in nodes]
        if not (lines or by_node or "list-reasons" in options):
            lines = [Line(partition, [])]
        for line in sorted(lines, key=state_order):
            own = (partition.name, line.nodes[0].node) if by_node else None
            key = own, *(field.value(line) for field in shown)
            groups.setdefault(key, (partition, {}))[1].update({n.node: n for n in line.nodes})
    return [
        Line(partition, [nodes[name] for name in sorted(nodes, key=natural_order)])
        for partition, nodes in groups.values()
    ]


def _states(arguments: Arguments) -> set[str]:
    options, found = arguments.options, set()
    for given in arguments.listed("states") or ["all"]:
        name = next((each for each in _STATE_FILTERS if each.startswith(given.lower())), None)
        if name is None:
            raise SlurmError(f"invalid state {given[:40]}: use one of {','.join(_STATE_FILTERS)}")
        found |= _STATE_FILTERS[name]
    if "list-reasons" in options:
        found.difference_update(OPEN_STATES)
    if "responding" in options:
        found.discard("down*")
    return found & {"down*"} if "dead" in options else found
