"""Reading, part by part, a document of a newer Berth that does not decode whole."""

import logging
from collections.abc import Callable
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct, ValidationError

from berth.model.config import Section

Bytes = bytes | Raw

_logger = logging.getLogger("berth.wire")
_WARNINGS_REMEMBERED = 256


class Salvage:
    """A config loses the fields that this release cannot read, which then have their defaults.

    Elsewhere a choice that is not listed, such as a toleration's operator, is kept as its text.
    Anything else that is wrong raises as it does from `decoder`.
    """

    def __init__(self, decoder: Callable[[Any], Callable[[Any], Any]]) -> None:
        self._decoder = cache(decoder)

    def read(self, kind: Any, data: Bytes, *, in_config: bool = False) -> Any:
        try:
            return self._decoder(kind)(data)
        except ValidationError:
            value = self._read_parts(kind, data, in_config)
            if value is None:
                raise
            return value

    def _read_parts(self, kind: Any, data: Bytes, in_config: bool) -> Any:
        """None if `kind` has no parts that could differ in a newer Berth."""
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self._read_parts(arguments[0], data, in_config)
        if origin in (Union, UnionType):
            return self._read_parts(self._member(arguments, data), data, in_config)
        if origin is Literal:
            return None if in_config else self._decoder(str)(data)
        if origin is list or (origin is tuple and arguments[1:] == (...,)):
            items = self._decoder(list[Raw])(data)
            return origin(self.read(arguments[0], item, in_config=in_config) for item in items)
        if origin is dict:
            entries = self._object(data).items()
            return {key: self.read(arguments[1], raw, in_config=in_config) for key, raw in entries}
        if _is_object(kind):
            return self._read_struct(kind, data, in_config or issubclass(kind, Section))
        return None

    def _member(self, members: tuple[Any, ...], data: Bytes) -> Any:
        """The one member of a union that `data` can be, or None."""
        candidates = [member for member in members if member is not NoneType]
        if len(candidates) == 1 or all(get_origin(each) is Literal for each in candidates):
            return candidates[0]
        tag = self._tag(self._object(data))
        tagged = {each.__struct_config__.tag: each for each in filter(_is_object, candidates)}
        return tagged.get(tag)

    def _read_struct(self, kind: type[Struct], data: Bytes, in_config: bool) -> Struct | None:
        given, values = self._object(data), {}
        if (tag := kind.__struct_config__.tag) and self._tag(given) not in (tag, None):
            return None
        for field in _fields(kind):
            if (raw := given.pop(field.encode_name, None)) is None:
                if field.required:
                    return None
                continue
            try:
                values[field.name] = self.read(field.type, raw, in_config=in_config)
            except ValidationError as error:
                if field.required or not issubclass(kind, Section):
                    raise ValidationError(f"`{field.encode_name}`: {error}") from None
                _warn_of(field.encode_name)
        for name in given if in_config else ():
            _warn_of(name)
        return kind(**values)

    def _object(self, data: Bytes) -> dict[str, Raw]:
        fields: dict[str, Raw] = self._decoder(dict[str, Raw])(data)
        return fields

    def _tag(self, fields: dict[str, Raw]) -> str | None:
        return self._decoder(str)(fields["type"]) if "type" in fields else None


_fields = cache(msgspec.structs.fields)


def _is_object(kind: Any) -> bool:
    is_struct = isinstance(kind, type) and issubclass(kind, Struct)
    return is_struct and not kind.__struct_config__.array_like


@lru_cache(maxsize=_WARNINGS_REMEMBERED)
def _warn_of(field: str) -> None:
    _logger.warning(
        "the pool's config sets %.100r in a way that only a newer Berth knows, so it is ignored "
        "here: upgrade this one before you edit that config",
        field,
    )
