"""Input events from untrusted bytes."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, final

import msgspec
import orjson

from berth.model import events, limits, topics
from berth.model.decisions import Output
from berth.model.errors import BerthError
from berth.model.events import Event
from berth.wire.codec import UNREADABLE, decoder, encode, raw_fields
from berth.wire.config import ConfigError, parse_config
from berth.wire.problems import closest
from berth.wire.rewording import reword

Cause = Literal["json", "schema", "limit", "wrong_topic", "version"]

# The envelope around a config of the largest size.
MAX_CONFIG_MESSAGE_BYTES = limits.MAX_CONFIG_BYTES + 1024
_BACKSLASH = ord("\\")
_STRING = re.compile(rb'"[^"]*"')
_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')


class InvalidEvent(BerthError):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class InvalidNotice(Output, tag="event.invalid", kw_only=True):
    """A message that a service could not use. `topic` is its full name."""

    topic: str
    partition: int
    offset: int
    reason: Cause
    message: str
    first_bytes: str


@final
class _UncheckedConfig(events.Input, tag="config.applied"):
    config: msgspec.Raw
    if_revision: limits.Count | None = None


class _Request(msgspec.Struct, rename="camel"):
    request_id: limits.Name
    id: msgspec.Raw = events.NO_PAYLOAD


_KINDS: list[Any] = [kind for kind in topics.TOPIC_OF_EVENT if kind is not events.ConfigApplied]
_union: Any = _UncheckedConfig | events.Tick
for _kind in _KINDS:
    _union |= _kind
_decode: Callable[[bytes], Event | _UncheckedConfig] = decoder(_union, own=False)
_decode_any: Callable[[bytes], object] = decoder(Any)

_decode_request: Callable[[bytes], _Request] = decoder(_Request)
_decode_name: Callable[[bytes], str] = decoder(limits.Name)

_OF_A_TENANT = frozenset(
    kind for kind in topics.TOPIC_OF_EVENT if "tenant" in kind.__struct_fields__
)
_HOMES = topics.TOPIC_OF_EVENT | {events.ConfigRefused: topics.CONFIG}
_KIND_OF_TYPE = {str(kind.__struct_config__.tag): kind for kind in topics.TOPIC_OF_EVENT}
EVENT_TYPES = sorted(_KIND_OF_TYPE)
_KIND_OF_TYPE["tick"] = events.Tick


def decode_event(data: bytes | None) -> Event:
    """Read an event from a file or a topic, or raise `InvalidEvent`.

    An invalid config is a valid event, `ConfigRefused`, since it is owed an answer.
    """
    if not data:
        raise InvalidEvent("json", "the message is empty: send one JSON object")
    if len(data) > MAX_CONFIG_MESSAGE_BYTES:
        raise _too_large(data)
    if len(data) > limits.MAX_NESTING and nests_too_deep(data):
        raise InvalidEvent("limit", f"the message nests deeper than {limits.MAX_NESTING} levels")
    try:
        if not data.isascii():
            data.decode()  # The decoder does not check the fields that it skips.
        try:
            event = _decode(data)
        except msgspec.ValidationError as error:
            if ", got `float`" not in str(error):
                raise
            event = _decode(_without_points(data))
    except UNREADABLE as error:
        raise _diagnose(data, error) from None

    if event.v != limits.FORMAT_VERSION:
        raise _unknown_version(event.v)
    # `isinstance` is slow for a Struct, and every message comes by here.
    if type(event) is _UncheckedConfig:
        return _check_config(event)
    if len(data) > limits.MAX_MESSAGE_BYTES:
        raise _too_large(data)
    if type(event) is events.Submitted or type(event) is events.Adopted:
        _check_counts(event)
        if event.payload is not events.NO_PAYLOAD:
            event.payload = _check_payload(event.payload)
    return event


def decode_record(data: bytes | None, topic: str, timestamp: int) -> Event:
    """Read an event from the bus, where the record and not its sender gives the time and tenant."""
    event = decode_event(data)
    kind, tenant = type(event), topics.tenant_of(topic)
    home = _HOMES.get(kind)
    if type(event) is events.Held or type(event) is events.Released:
        event.operator = topic == topics.CONFIG
        home = topics.CONFIG if event.operator else home
    if home != (topic if tenant is None else topics.WORKLOADS):
        belongs = f"belongs on the {home} topic" if home else "is only for `berth decide`"
        raise InvalidEvent("wrong_topic", f"this type of event {belongs}, not on {topic}")
    event.time = timestamp
    if kind in _OF_A_TENANT:
        event.tenant = tenant  # type: ignore[union-attr]
    return event


def request_in(data: bytes | None) -> tuple[str | None, str | None]:
    """The `requestId` and the `id` of an invalid message, as far as they can be read."""
    request_id = id = None
    with suppress(*UNREADABLE):
        request = _decode_request(data or b"")
        request_id = request.request_id
        id = _decode_name(bytes(request.id))
    return request_id, id


def nests_too_deep(data: bytes) -> bool:
    """Count levels with byte operations only: heartbeats have hundreds of brackets."""
    if _BACKSLASH in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(_SQUARE_BRACKETS, _NOT_STRUCTURE)
    if structure.count(b"[") <= limits.MAX_NESTING:
        return False
    brackets = _STRING.sub(b"", structure.replace(b'""', b""))
    for _ in range(limits.MAX_NESTING):
        if b"[]" not in brackets:
            return brackets.count(b"[") > limits.MAX_NESTING
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def _without_points(data: bytes) -> bytes:
    """Many programs write any number with a point, and to JSON Schema 5.0 is an integer."""
    fields = raw_fields(data)
    kept = {name: fields.pop(name) for name in fields.keys() & {"payload", "config"}}
    decode = msgspec.json.Decoder(float_hook=_whole_if_so).decode
    return encode({name: decode(raw) for name, raw in fields.items()} | kept)


def _whole_if_so(text: str) -> int | msgspec.Raw:
    number = Decimal(text)
    is_whole = number.adjusted() < 19 and number == number.to_integral_value()
    return int(number) if is_whole else msgspec.Raw(text)


def _check_counts(event: events.Submission) -> None:
    """These are checked here and not in the model, which must load whatever was stored."""
    if event.requests is not None:
        resources, terms = len(event.requests.pairs), 0
    else:
        resources = len({name for pods in event.pod_sets for name in pods.requests})
        terms = sum([pods.terms() for pods in event.pod_sets])
    if resources > limits.MAX_RESOURCES:
        raise InvalidEvent(
            "limit",
            f"the workload names {resources:,} resources, over the limit of "
            f"{limits.MAX_RESOURCES}: leave out those that it does not need",
        )
    if terms > limits.MAX_TERMS:
        raise InvalidEvent(
            "limit",
            f"the workload has {terms:,} selector, affinity and toleration terms, over the limit "
            f"of {limits.MAX_TERMS:,}: give the nodes that suit it one label, and select that",
        )


def _check_payload(payload: msgspec.Raw) -> msgspec.Raw:
    """Put the payload on one line, digit for digit, and let go of the message around it."""
    compact = msgspec.json.format(payload, indent=-1)
    if len(compact) > limits.MAX_PAYLOAD_BYTES:
        raise InvalidEvent(
            "limit",
            f"`payload` is {len(compact):,} bytes, over the limit of 256 KiB: "
            "store it elsewhere and send a reference",
        )
    try:
        orjson.loads(compact)  # It is passed on unread, so it must suit the strictest reader.
    except orjson.JSONDecodeError as error:
        raise InvalidEvent("json", f"`payload` is not valid JSON: {error.msg}") from None
    return msgspec.Raw(compact)


def _check_config(event: _UncheckedConfig) -> Event:
    request_id, time = event.request_id, event.time
    try:
        if len(event.config) > limits.MAX_CONFIG_BYTES:
            raise InvalidEvent("limit", "the config is over the limit of 4 MiB")
        config = parse_config(_decode_any(bytes(event.config)))
    except (ConfigError, msgspec.DecodeError) as error:
        return events.ConfigRefused(str(error), request_id=request_id, time=time)
    except ArithmeticError:
        message = "a number's exponent is too large to be read"
        return events.ConfigRefused(message, request_id=request_id, time=time)
    return events.ConfigApplied(config, event.if_revision, request_id=request_id, time=time)


def _too_large(data: bytes) -> InvalidEvent:
    return InvalidEvent(
        "limit", f"the message is {len(data):,} bytes, over the limit of 1 MiB (4 MiB for a config)"
    )


def _unknown_version(version: int) -> InvalidEvent:
    return InvalidEvent(
        "version",
        f"format version {version} is unknown: send version {limits.FORMAT_VERSION}, "
        "or upgrade Berth",
    )


def _diagnose(data: bytes, error: Exception) -> InvalidEvent:
    """Find the most telling cause of a failure. Only bad messages pay for this second parse."""
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError as syntax:
        # To orjson, `1e999999` is no JSON. To its sender, it is an amount over the limit.
        if "infinity" in syntax.msg:
            where = f"at character {syntax.pos + 1}"
            return InvalidEvent("limit", f"the number {where} is over the limit of 2^63")
        near = f", near {rest!r}" if (rest := syntax.doc[syntax.pos : syntax.pos + 20]) else ""
        return InvalidEvent(
            "json", f"not valid JSON: {syntax.msg} at character {syntax.pos + 1}{near}"
        )
    if not isinstance(document, dict):
        return InvalidEvent("schema", "a message must be one JSON object with a `type`")
    version = document.get("v")
    if type(version) is int and version != limits.FORMAT_VERSION:
        return _unknown_version(version)
    kind = document.get("type")
    if not isinstance(kind, str) or kind not in _KIND_OF_TYPE:
        found = "is missing" if kind is None else f"{str(kind)[:60]!r} is unknown"
        meant = closest(kind, EVENT_TYPES, cutoff=0.8) if isinstance(kind, str) else None
        remedy = f"did you mean {meant}?" if meant else f"use one of {', '.join(EVENT_TYPES)}"
        return InvalidEvent("schema", f"`type` {found}: {remedy}")
    if not isinstance(error, msgspec.ValidationError):
        return InvalidEvent("json", f"{kind}: a number or a string in it cannot be read")
    message, over_limit = reword(error, _KIND_OF_TYPE[kind])
    return InvalidEvent("limit" if over_limit else "schema", f"{kind}{message}")
