"""A producer's events, built from Python values and checked as the scheduler will check them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import msgspec

from berth.log.base import Log
from berth.model.errors import BerthError
from berth.model.topics import workloads_topic
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event
from berth.wire.problems import closest

DEFAULT_QUEUE = "default"

_ID_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"
_BATCH = 5000


class _Pods(TypedDict, total=False):
    count: int
    min_count: int | None
    requests: Mapping[str, float | str]
    node_selector: Mapping[str, str]
    tolerations: Sequence[Mapping[str, str]]
    node_affinity: Sequence[Sequence[Mapping[str, Any]]]


class PodSetRequest(_Pods, total=False):
    name: str


class Workload(_Pods, total=False):
    """What to submit. Give either `pod_sets`, or the fields of one pod set directly."""

    id: str | None
    queue: str
    pod_sets: Sequence[PodSetRequest]
    namespace: str | None
    class_: str | None
    name: str | None
    user: str | None
    priority: int | None
    priority_class: str | None
    max_requeues: int | None
    max_retries: int | None
    max_runtime_seconds: float | None
    uniformity_label: str | None
    payload: Any
    # Short for `payload["command"]`, which the runner executes.
    command: Sequence[str] | None


class Checked(NamedTuple):
    """A valid event about the workload `id`, ready to send."""

    id: str
    data: bytes


def new_id() -> str:
    return "job-" + "".join(_ID_LETTERS[byte % 32] for byte in os.urandom(10))


def full_id(id: str, tenant: str | None) -> str:
    """A tenant's ids start with its name, which its users may leave out."""
    if not isinstance(id, str) or not id:
        raise BerthError(f"{id!r} is not a workload's id: give a string that is not empty")
    return id if tenant is None or id.startswith(f"{tenant}/") else f"{tenant}/{id}"


def submission(workload: Workload, tenant: str | None) -> Checked:
    fields = _given(workload, Workload.__optional_keys__)
    id = full_id(fields.pop("id") if "id" in fields else new_id(), tenant)
    pods = {name: fields.pop(name) for name in _Pods.__annotations__ if name in fields}
    if "pod_sets" in fields and pods:
        raise BerthError(f"{id}: `{min(pods)}` belongs inside each of the `pod_sets`")
    if "pod_sets" in fields:
        known = PodSetRequest.__optional_keys__
        fields["pod_sets"] = [_camel(_given(each, known)) for each in fields["pod_sets"]]
    elif pods.keys() <= {"requests"}:
        fields["requests"] = pods.get("requests", {})
    else:
        fields["pod_sets"] = [_camel(pods)]
    if "command" in fields:
        fields["payload"] = _with_command(id, fields.get("payload", {}), fields.pop("command"))
    return _checked("workload.submitted", id, tenant, {"queue": DEFAULT_QUEUE} | _camel(fields))


def cancellation(id: str, tenant: str | None) -> Checked:
    return _checked("workload.cancelled", full_id(id, tenant), tenant, {})


def priority_change(id: str, priority: int, tenant: str | None) -> Checked:
    return _checked("workload.reprioritized", full_id(id, tenant), tenant, {"priority": priority})


async def send(log: Log, tenant: str | None, events: Sequence[Checked]) -> None:
    for start in range(0, len(events), _BATCH):
        messages = [(event.id.encode(), event.data) for event in events[start : start + _BATCH]]
        await log.publish({workloads_topic(tenant): messages})


def _given(fields: object, known: frozenset[str]) -> dict[str, Any]:
    """The fields that have a value. The scheduler would ignore a misspelt one in silence."""
    if not isinstance(fields, Mapping):
        raise BerthError(f"expected a dict of fields, not {type(fields).__name__}")
    for name in fields.keys() - known:
        advice = closest(str(name), known) or f"one of {', '.join(sorted(known))}"
        raise BerthError(f"there is no field {name!r}: use {advice}")
    return {name: value for name, value in fields.items() if value is not None}


def _camel(fields: Mapping[str, Any]) -> dict[str, Any]:
    split = ((name.partition("_"), value) for name, value in fields.items())
    return {head + tail.title().replace("_", ""): value for (head, _, tail), value in split}


def _with_command(id: str, payload: object, command: object) -> dict[str, Any]:
    words = command if isinstance(command, list | tuple) else ()
    if not words or not all(isinstance(word, str | os.PathLike) for word in words):
        raise BerthError(f'{id}: `command` must be a list of strings, such as ["python", "a.py"]')
    if not isinstance(payload, Mapping):
        raise BerthError(f"{id}: with a `command`, `payload` must be a dict")
    return {**payload, "command": [os.fspath(word) for word in words]}


def _checked(kind: str, id: str, tenant: str | None, fields: Mapping[str, Any]) -> Checked:
    try:
        data = encode({"type": kind, "id": id, **fields, **({"tenant": tenant} if tenant else {})})
        decode_event(data)
    except UnicodeEncodeError:
        raise BerthError(f"{id[:60]!a}: some text is not valid UTF-8") from None
    except (InvalidEvent, TypeError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise BerthError(f"{id[:60]}: {error}") from None
    return Checked(id, data)
