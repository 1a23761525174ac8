"""YAML and JSON documents as plain values that remember where they were written.

Only `null`, `~`, `true`, `false` and decimal numbers have a meaning of their own. All else is text,
`no`, `010` and dates included, and so is every key. A fraction is an exact `Decimal`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

import msgspec
import yaml

from berth.importers.text import FileError, FileName, OnNote, place, read_text
from berth.model.limits import MAX_CONFIG_BYTES, MAX_NESTING
from berth.wire.events import nests_too_deep

# Indented text, and manifests above all, are several times the size of the config that they give.
MAX_FILE_LENGTH = 4 * MAX_CONFIG_BYTES
# What aliases may add to a file, in characters. No config that fits its own limit needs more.
MAX_ALIAS_EXPANSION = MAX_CONFIG_BYTES

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d{0,40}|[1-9]\d{0,2}(_\d{3}){1,12})", re.ASCII)
_DECIMAL = re.compile(r"[+-]?((0|[1-9]\d{0,40})(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_JSON_TOKEN = re.compile(r"[^\s,:]")
_CORE_TAG = "tag:yaml.org,2002:"
_CORE_TYPES = ("str", "int", "float", "bool", "null", "map", "seq")
_TAGS = {None, "!", *(_CORE_TAG + name for name in _CORE_TYPES)}
_TOO_DEEP = f"it nests deeper than the limit of {MAX_NESTING} levels"
_NO_BREAK_SPACE = "this line has a no-break space, as pasted text may: use plain spaces"
_USUAL_CAUSES = {
    r"[ -]*\t": "YAML cannot be indented with tabs: use spaces",
    r"[^#\"']*\xa0": _NO_BREAK_SPACE,
    r"\s*```": "this is a Markdown fence: remove it",
    r"\s*(//|/\*)": "a comment must start with #",
}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Mark(NamedTuple):
    line: int
    # The text of a scalar that was written without quotes.
    spelling: str | None = None


# For each list and mapping, by its `id`: the mark of each entry.
_Marks = dict[int, dict[str | int, Mark]]


class Document:
    """One document of a file. `at` is a path of keys and indexes into its `value`."""

    def __init__(self, path: FileName, value: Any, line: int, marks: _Marks) -> None:
        self.path = path
        self.value = value
        self._line = line
        self._marks = marks

    def line(self, at: Sequence[str | int] = ()) -> int:
        """The line of the entry, or of the nearest one above it that is there."""
        return self._mark(at).line

    def place(self, at: Sequence[str | int] = ()) -> str:
        return place(self.path, self.line(at))

    def spelling(self, at: Sequence[str | int]) -> str | None:
        """How the scalar was written, if without quotes: `1e3` may be a number or a name."""
        return self._mark(at).spelling

    def _mark(self, at: Sequence[str | int]) -> Mark:
        value, mark = self.value, Mark(self._line)
        for key in at:
            entries = self._marks.get(id(value), {}) if isinstance(value, dict | list) else {}
            if key not in entries:
                return Mark(mark.line)
            value, mark = value[key], entries[key]
        return mark


class JsonDocument(Document):
    """Read by a JSON parser, which is far faster. Lines are found only when a message needs one."""

    def __init__(self, path: FileName, value: Any, text: str) -> None:
        super().__init__(path, value, 1, {})
        self._text = text
        self._offsets: dict[int, dict[str | int, int]] = {}

    def line(self, at: Sequence[str | int] = ()) -> int:
        offset = _skip_separators(self._text, 0)
        for key in at:
            if offset not in self._offsets:
                self._offsets[offset] = dict(_json_entries(self._text, offset))
            if key not in self._offsets[offset]:
                break
            offset = self._offsets[offset][key]
        return self._text.count("\n", 0, offset) + 1


def _json_entries(text: str, start: int) -> Iterator[tuple[str | int, int]]:
    """Where each value starts in the object or list at `start`, in text that is valid JSON."""
    if text[start] not in "{[":
        return
    skip_value = json.JSONDecoder().raw_decode
    offset = _skip_separators(text, start + 1)
    for key in count():
        if text[offset] in "}]":
            return
        if text[start] == "{":
            key, offset = skip_value(text, offset)
            offset = _skip_separators(text, offset)
        yield key, offset
        offset = _skip_separators(text, skip_value(text, offset)[1])


def _skip_separators(text: str, offset: int) -> int:
    found = _JSON_TOKEN.search(text, offset)
    return found.start() if found else offset


def read_documents(path: FileName, on_note: OnNote) -> list[Document]:
    """The documents of a YAML or JSON file, less the empty ones. Raises `FileError`."""
    return parse_documents(path, read_text(path, MAX_FILE_LENGTH, on_note))


def parse_documents(path: FileName, text: str) -> list[Document]:
    """The same for text that is already read. `path` only names it in messages."""
    if text.lstrip().startswith(("{", "[")) and not nests_too_deep(data := text.encode()):
        # What fails here is flow-style YAML, or has a fault to which YAML can put a line number.
        with suppress(ValueError, ArithmeticError, RecursionError, msgspec.DecodeError):
            value = msgspec.json.Decoder(float_hook=Decimal).decode(data)
            json.loads(text, object_pairs_hook=_refuse_repeats)
            return [JsonDocument(path, value, text)]
    return _parse_yaml(path, text)


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError


def _parse_yaml(path: FileName, text: str) -> list[Document]:
    try:
        return _Builder(path, text).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        problem = f"the character U+{error.character:04X} cannot stand in YAML: remove it"
        raise FileError(path, line, problem) from None


def _syntax_error(path: FileName, text: str, error: yaml.MarkedYAMLError) -> FileError:
    lines = text.split("\n")
    number = min(error.problem_mark.line + 1, max(1, len(lines) - 1)) if error.problem_mark else 1
    # The parser often notices a line or two after the cause.
    for suspect in range(number, max(0, number - 3), -1):
        for pattern, cause in _USUAL_CAUSES.items():
            if re.match(pattern, lines[suspect - 1]):
                return FileError(path, suspect, cause)
    if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and may get there first.
        return FileError(path, number, _TOO_DEEP)
    context = ""
    if error.context and error.context_mark:
        context = f" {error.context} from line {error.context_mark.line + 1}"
    return FileError(
        path,
        number,
        f"not valid YAML or JSON: {error.problem}{context}. "
        "Check the indentation, brackets and quotes.",
    )


def _resolve(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


class _Node(NamedTuple):
    value: Any
    spelling: str | None
    # In characters and levels, with all aliases written out.
    size: int
    height: int


class _Builder:
    """Builds values from the parser's events.

    The composers of PyYAML and ruamel.yaml have no bound on depth, and crash on a deep file.
    """

    def __init__(self, path: FileName, text: str) -> None:
        self._path = path
        self._next: Any = _LOADER(text).get_event
        self._anchors: dict[str, _Node | None] = {}
        self._marks: _Marks = {}
        self._expansion = 0

    def documents(self) -> list[Document]:
        found = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._marks = {}, {}
                first = self._next()
                if (value := self._node(first, 0).value) is not None:
                    found.append(Document(self._path, value, _line(first), self._marks))
        return found

    def _error(self, event: Any, problem: str) -> FileError:
        return FileError(self._path, _line(event), problem)

    def _node(self, event: Any, depth: int) -> _Node:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.tag not in _TAGS:
            raise self._error(event, f"the tag {event.tag[:60]} is not supported: remove it")
        if kind is yaml.ScalarEvent:
            text = event.value
            if event.style or event.tag in ("!", _CORE_TAG + "str"):
                node = _Node(text, None, len(text) + 1, 0)
            else:
                node = _Node(_resolve(text), text, len(text) + 1, 0)
        else:
            self._check_depth(event, depth + 1)
            if event.anchor:
                self._anchors[event.anchor] = None
            node = (self._mapping if kind is yaml.MappingStartEvent else self._sequence)(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_depth(self, event: Any, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self._error(event, _TOO_DEEP)

    def _alias(self, event: Any, depth: int) -> _Node:
        name = event.anchor[:60]
        if event.anchor not in self._anchors:
            raise self._error(event, f"*{name} has no anchor: write &{name} above it, or quote it")
        if (node := self._anchors[event.anchor]) is None:
            raise self._error(event, f"*{name} is inside &{name}, so it would never end")
        self._expansion += node.size
        if self._expansion > MAX_ALIAS_EXPANSION:
            limit = f"{MAX_ALIAS_EXPANSION:,} characters"
            raise self._error(event, f"the aliases expand to more than the limit of {limit}")
        self._check_depth(event, depth + node.height)
        return node

    def _sequence(self, depth: int) -> _Node:
        items: list[object] = []
        marks = self._marks[id(items)] = {}
        size = height = 0
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            node = self._node(event, depth)
            marks[len(items)] = Mark(_line(event), node.spelling)
            items.append(node.value)
            size, height = size + node.size, max(height, node.height)
        return _Node(items, None, size + 1, height + 1)

    def _mapping(self, depth: int) -> _Node:
        entries: dict[str, object] = {}
        marks = self._marks[id(entries)] = {}
        merged = []
        size = height = 0
        while type(event := self._next()) is not yaml.MappingEndEvent:
            name = self._node(event, depth)
            key = name.value if name.spelling is None else name.spelling
            if not isinstance(key, str):
                raise self._error(event, "a key must be text: is this a template not filled in?")
            if "\xa0" in (name.spelling or ""):
                raise self._error(event, _NO_BREAK_SPACE)
            node = self._node(self._next(), depth)
            size, height = size + name.size + node.size, max(height, node.height)
            if name.spelling == "<<":
                sources = node.value if isinstance(node.value, list) else [node.value]
                if not all(isinstance(source, dict) for source in sources):
                    raise self._error(event, "`<<` takes a mapping, or a list of them")
                merged += sources
            elif key in entries:
                first = marks[key].line
                raise self._error(event, f"{key[:60]!r} is already on line {first}: keep one")
            else:
                entries[key], marks[key] = node.value, Mark(_line(event), node.spelling)
        for source in merged:
            for key, value in source.items():
                if key not in entries:
                    entries[key], marks[key] = value, self._marks[id(source)][key]
        return _Node(entries, None, size + 1, height + 1)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
