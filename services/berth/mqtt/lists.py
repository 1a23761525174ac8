"""A node's list on MQTT: one retained message or, if the broker would refuse that, several.

The parts of a list are JSON Lines, cut anywhere. They are published before the index that names
them by their digests, so a reader never joins parts of different lists.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any

from msgspec import Raw

from berth.model.decisions import Admitted, Evicted
from berth.model.node_admissions import NodeAdmissions, NodeAdmissionsIndex
from berth.mqtt.topics import Topics, fits_a_level
from berth.wire.codec import encode, tolerant_decoder

Head = NodeAdmissions | NodeAdmissionsIndex

decode_head: Callable[[bytes], Head] = tolerant_decoder(Head)
_decode_holding: Callable[[bytes], Admitted | Evicted] = tolerant_decoder(Admitted | Evicted)

_PART_BYTES = 256 << 10
# More than a list's own fields take, with the longest name of a node.
_ENVELOPE_BYTES = 1280


def _digest(part: bytes) -> str:
    return sha256(part).hexdigest()[:16]


class ListWriter:
    """Gives the retained messages that replace a node's list. `room` is the largest payload."""

    def __init__(self, topics: Topics, room: int) -> None:
        self._topics, self._room = topics, room
        # For each node whose list is in parts: the parts' names, and what its groups held.
        self._names: dict[str, set[str]] = {}
        self._groups: dict[str, list[tuple[list[int], dict[str, str]]]] = {}

    def inherit(self, node: str, parts: Iterable[str]) -> None:
        """Know of parts that an earlier bridge left, so as to remove them."""
        if names := set(filter(fits_a_level, parts)):
            self._names[node] = names

    def messages(
        self, node: str, time: int, connected_time: int, decisions: Sequence[tuple[int, bytes]]
    ) -> Iterator[tuple[str, bytes]]:
        """`decisions` are (`seq`, JSON), oldest first. Send all before the node's next list."""
        topic, parts = self._topics.of(node, "admissions"), dict[str, str]()
        size = sum(len(data) + 1 for _, data in decisions)
        if size + _ENVELOPE_BYTES <= self._room:
            self._groups.pop(node, None)
            admissions: list[Any] = [Raw(data) for _, data in decisions]
            yield topic, encode(NodeAdmissions(node, time, connected_time, admissions))
        else:
            yield from self._changed_parts(node, decisions, size)
            for _, digests in self._groups[node]:
                parts |= digests
            yield topic, encode(NodeAdmissionsIndex(node, time, connected_time, parts))
        for name in sorted(self._names.pop(node, set()) - parts.keys()):
            yield self._topics.part(node, name), b""
        if parts:
            self._names[node] = set(parts)

    def _changed_parts(
        self, node: str, decisions: Sequence[tuple[int, bytes]], size: int
    ) -> Iterator[tuple[str, bytes]]:
        """A decision's `seq` picks its group, so that one change sends one group again."""
        part_bytes = min(self._room, _PART_BYTES)
        count = 1 << (size // part_bytes).bit_length()
        if len(self._groups.get(node, ())) < count:
            self._groups[node] = [([], {}) for _ in range(count)]
        groups = self._groups[node]
        members: dict[int, dict[int, bytes]] = defaultdict(dict)
        for seq, data in decisions:
            members[seq % len(groups)][seq] = data
        for number, (sent, _) in enumerate(groups):
            if (seqs := list(members[number])) != sent:
                text, digests = _lines(members[number].values()), dict[str, str]()
                for start in range(0, len(text), part_bytes):
                    name, part = f"{number}-{len(digests)}", text[start : start + part_bytes]
                    digests[name] = _digest(part)
                    yield self._topics.part(node, name), part
                groups[number] = seqs, digests


def _lines(documents: Iterable[bytes]) -> bytes:
    # In JSON a bare newline can only be white space.
    return b"".join(document.replace(b"\n", b" ") + b"\n" for document in documents)


class Parts:
    """The parts that a node has received."""

    def __init__(self) -> None:
        self._parts: dict[str, tuple[str, bytes]] = {}

    def add(self, name: str, part: bytes) -> None:
        if part:
            self._parts[name] = _digest(part), part
        else:
            self._parts.pop(name, None)

    def join(self, index: NodeAdmissionsIndex) -> NodeAdmissions | None:
        """The list, once all its parts are here. It raises one of `UNREADABLE`."""
        held = self._parts
        if any(name not in held or held[name][0] != digest for name, digest in index.parts.items()):
            return None
        lines = b"".join(held[name][1] for name in index.parts).split(b"\n")[:-1]
        admissions = sorted(map(_decode_holding, lines), key=lambda holding: holding.seq)
        return NodeAdmissions(index.node, index.time, index.connected_time, admissions)
