"""Reading a Kubernetes manifest field by field, so that what was never read can be named."""

from collections.abc import Iterator
from typing import Any

from berth.importers.configs.draft import Draft, Origin
from berth.wire.config_shape import describe
from berth.wire.problems import Location


class Field:
    """A place in a manifest. Its `value` is None where the manifest has nothing."""

    def __init__(self, draft: Draft, origin: Origin, value: Any) -> None:
        self.origin = origin
        self.value = value
        self._draft = draft
        self._read: dict[str | int, Field] = {}

    def __getitem__(self, key: str) -> "Field":
        if key not in self._read:
            self._expect(dict, "a mapping", "Check the indentation below it.")
            self._read[key] = self._child(key, (self.value or {}).get(key))
        return self._read[key]

    def items(self) -> list["Field"]:
        self._expect(list, "a list", "Start each item with -.")
        for index, item in enumerate(self.value or ()):
            self._read.setdefault(index, self._child(index, item))
        return list(self._read.values())

    def text(self) -> str | None:
        """A name, which YAML may have taken for a number."""
        if self.value is not None and (spelling := self.origin.document.spelling(self.origin.at)):
            return spelling
        self._expect(str, "text", "Write it in quotes.")
        return self.value or None

    def required_text(self) -> str | None:
        if self.value in (None, ""):
            self.refuse("is missing", "Add it.")
        return self.text()

    def is_true(self) -> bool:
        if (self.origin.document.spelling(self.origin.at) or "").lower() in ("yes", "on"):
            return True
        if self.value not in ("no", "off"):
            self._expect(bool, "true or false", "Write one of the two, without quotes.")
        return self.value is True

    def skip(self, *keys: str) -> None:
        for key in keys:
            self[key]

    def unread(self) -> Iterator[tuple["Field", list[str]]]:
        """Each field that is set but was not asked for, with those beside it that were."""
        if self._read and isinstance(self.value, dict):
            known = list(map(str, self._read))
            for key, value in self.value.items():
                if key not in self._read and value not in (None, "", [], {}):
                    yield self._child(key, value), known
        for field in self._read.values():
            yield from field.unread()

    def copy_to(self, at: Location) -> None:
        """Put its value into the config, if it has one."""
        if self.value not in (None, ""):
            self._draft.define(at, self.value, self.origin)

    def start_at(self, at: Location) -> bool:
        """Start its part of the config. If that is taken, its fields earn no further warning."""
        if self._draft.define(at, {}, self.origin):
            return True
        self.skip(*self.value)
        return False

    def refuse(self, problem: str, remedy: str) -> None:
        self._draft.errors.append(self.origin.remark(problem, remedy))

    def warn(self, problem: str, remedy: str) -> None:
        self._draft.warnings.append(self.origin.remark(problem, remedy))

    def _child(self, key: str | int, value: object) -> "Field":
        return Field(self._draft, self.origin.below(key), value)

    def _expect(self, kind: type, expected: str, remedy: str) -> None:
        if self.value is not None and not isinstance(self.value, kind):
            self.refuse(f"is {describe(self.value)}, but must be {expected}", remedy)
            self.value = None
