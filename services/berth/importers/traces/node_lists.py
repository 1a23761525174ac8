"""A fleet for a simulation: a table of nodes, or JSON Lines of `node.stats`."""

from collections.abc import Iterable
from itertools import chain, islice

from berth.importers.text import FileError, FileName, Line, scan_lines
from berth.importers.traces import openb
from berth.importers.traces.table import HEAD_LINES, Table, find_header
from berth.model.events import NodeStats
from berth.wire.events import InvalidEvent, decode_event


def read_nodes(path: FileName) -> list[NodeStats]:
    """The nodes, all static. A bad row is an error, since a smaller fleet changes every figure."""
    lines = scan_lines(path)
    head = list(islice(lines, HEAD_LINES))
    if "".join(line.text for line in head).lstrip().startswith("{"):
        nodes = _read_events(path, chain(head, lines))
    elif header := find_header(path, head, [openb.NODES]):
        nodes = _read_table(Table(path, header, chain(head[header.size :], lines)))
    else:
        nodes = {}
    if not nodes:
        raise FileError(
            path,
            None,
            "no nodes found: give JSON Lines of node.stats, or a table with the columns "
            + ", ".join(openb.NODES.columns),
        )
    return list(nodes.values())


def _read_table(table: Table) -> dict[str, NodeStats]:
    nodes: dict[str, NodeStats] = {}
    for node in table.read(openb.read_node):
        if nodes.setdefault(node.node, node) is not node:
            raise FileError(table.path, table.line, f"{node.node} is listed twice: keep one")
    if table.skipped:
        raise FileError(table.path, None, f"mend or remove these rows: {table.skipped}")
    return nodes


def _read_events(path: FileName, lines: Iterable[Line]) -> dict[str, NodeStats]:
    nodes: dict[str, NodeStats] = {}
    for number, text, fault in lines:
        if fault:
            raise FileError(path, number, fault)
        if text.strip():
            try:
                event = decode_event(text.strip().encode())
            except InvalidEvent as error:
                raise FileError(path, number, str(error)) from None
            if not isinstance(event, NodeStats):
                raise FileError(path, number, "a node list holds only node.stats: remove this")
            nodes[event.node] = event.as_static()
    return nodes
