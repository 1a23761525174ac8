"""A fleet for a simulation: a table of nodes, or JSON Lines of `node.stats`."""

from collections.abc import Iterable
from itertools import chain, islice

from berth.importers.event_lines import BadLine, events_in
from berth.importers.text import FileError, FileName, Line, OnNote, no_notes, scan_lines
from berth.importers.traces import openb
from berth.importers.traces.event_source import holds_events
from berth.importers.traces.rows import HEAD_LINES, find_header, read_rows
from berth.importers.traces.table import TOTALS, Skipped, Table
from berth.model.events import NodeStats


def read_nodes(path: FileName, on_note: OnNote = no_notes) -> list[NodeStats]:
    """The nodes, all static. A bad row is an error, since a smaller fleet changes every figure."""
    lines = scan_lines(path, on_note=on_note)
    head = list(islice(lines, HEAD_LINES))
    if holds_events(head) or "".join(line.text for line in head).lstrip().startswith("{"):
        nodes = _read_events(path, chain(head, lines))
    elif header := find_header(path, head, [openb.NODES]):
        rows = read_rows(path, header, chain(head[header.size :], lines))
        nodes = _read_table(table := Table(path, header, rows, Skipped()))
        for note in table.notes():
            on_note(note)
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
    table.skipped.causes.pop(TOTALS, None)
    if table.skipped:
        raise FileError(table.path, None, f"mend or remove these rows: {table.skipped}")
    return nodes


def _read_events(path: FileName, lines: Iterable[Line]) -> dict[str, NodeStats]:
    nodes: dict[str, NodeStats] = {}
    for line in events_in(path, lines):
        if isinstance(line, BadLine):
            raise FileError(*line)
        if not isinstance(line.event, NodeStats):
            raise FileError(path, line.number, "a node list holds only node.stats: remove this")
        nodes[line.event.node] = line.event.as_static()
    return nodes
