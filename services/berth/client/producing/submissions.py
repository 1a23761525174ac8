"""Submissions, built from Python values and checked as the scheduler will check them."""

import getpass
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from operator import index as as_integer
from pathlib import Path
from typing import Any, Required, TypedDict

from berth.client.producing.exports import exported
from berth.client.producing.requests import Request
from berth.model import topics
from berth.model.errors import BerthError
from berth.model.events import DEFAULT_GATE, Submitted, When
from berth.model.indexes import ARRAY_INDEX, Indexes, read_ranges, task_id, write_ranges
from berth.model.limits import MAX_MESSAGE_BYTES, to_millis
from berth.wire.codec import encode, raw_fields
from berth.wire.events import decode_event
from berth.wire.problems import closest

DEFAULT_QUEUE = "default"

_ID_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"
_OF_THE_PROGRAM = ("command", "env", "export", "chdir", "output", "error")
_CONDITIONS: dict[str, dict[str, Any]] = {
    "after": {},
    "after_any": {"when": "Finished"},
    "after_failure": {"when": "NotSucceeded"},
    "after_each": {"same_index": True},
}

# A `datetime`, which is local unless it has a zone, or epoch milliseconds.
Time = datetime | int


class TopologyRequest(TypedDict, total=False):
    required: str
    preferred: str
    preferred_wait_seconds: float
    # Each with a `level` and a `size`.
    slices: Sequence[Mapping[str, str | int]]


class _Pods(TypedDict, total=False):
    count: int
    min_count: int | None
    requests: Mapping[str, float | str]
    node_selector: Mapping[str, str]
    tolerations: Sequence[Mapping[str, str]]
    node_affinity: Sequence[Sequence[Mapping[str, Any]]]
    one_per_node: bool
    topology: TopologyRequest | None
    # Short for `count` and `one_per_node`.
    nodes: int | None


class PodSetRequest(_Pods, total=False):
    name: str


class Dependency(TypedDict, total=False):
    id: Required[str]
    when: When
    same_index: bool


class ArrayRequest(TypedDict, total=False):
    indexes: Required[str]
    max_running: int | None
    max_failures: int | None


class After(TypedDict, total=False):
    """What must first succeed, end, end without success, or succeed index by index."""

    after: str | Sequence[str | Dependency] | None
    after_any: str | Sequence[str] | None
    after_failure: str | Sequence[str] | None
    after_each: str | Sequence[str] | None


class Workload(_Pods, After, total=False):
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
    retry_on_timeout: bool | None
    uniformity_label: str | None
    payload: Any
    # Such as `0-199%8`.
    array: str | ArrayRequest | None
    not_before_time: Time | None
    gates: Sequence[str] | None
    # Short for the gate `hold`.
    hold: bool | None
    # These go into `payload`, for an agent that runs commands. Paths count from `chdir`, which
    # like them counts from this process's directory.
    command: Sequence[str] | None
    env: Mapping[str, str] | None
    export: str | None
    chdir: str | os.PathLike[str] | None
    output: str | os.PathLike[str] | None
    error: str | os.PathLike[str] | None


class TaskIds(list[str]):
    """The ids of an array's tasks. `array` is its own, or None if they were submitted singly."""

    def __init__(self, ids: Iterable[str] = (), array: str | None = None) -> None:
        super().__init__(ids)
        self.array = array

    @classmethod
    def of(cls, request: Request) -> "TaskIds":
        """For a submission that is no array, just its id."""
        if request.indexes is None:
            return cls([request.id])
        return cls((task_id(request.id, index) for index in Indexes(request.indexes)), request.id)


def default_queue() -> str:
    return os.environ.get("BERTH_QUEUE") or DEFAULT_QUEUE


def random_letters(count: int) -> str:
    return "".join(_ID_LETTERS[byte % 32] for byte in os.urandom(count))


def new_id() -> str:
    return f"job-{random_letters(10)}"


def full_id(id: str, tenant: str | None) -> str:
    """A tenant's ids start with its name, which its users may leave out."""
    if not isinstance(id, str) or not id:
        raise BerthError(f"{id!r} is not a workload's id: give a string that is not empty")
    return id if tenant is None or id.startswith(f"{tenant}/") else f"{tenant}/{id}"


def submission(workload: Workload, tenant: str | None) -> Request:
    """The same arguments give the same content, by which the scheduler knows a repeat."""
    fields = given_fields(workload, Workload)
    has_new_id = "id" not in fields
    id = full_id(new_id() if has_new_id else fields.pop("id"), tenant)
    pods = {name: fields.pop(name) for name in _Pods.__annotations__ if name in fields}
    if "pod_sets" in fields and pods:
        raise BerthError(f"{id}: `{min(pods)}` belongs inside each of the `pod_sets`")
    if "pod_sets" in fields:
        fields["pod_sets"] = [
            _pod_set(id, given_fields(p, PodSetRequest)) for p in fields["pod_sets"]
        ]
    elif pods.keys() <= {"requests"}:
        fields["requests"] = pods.get("requests", {})
    else:
        fields["pod_sets"] = [_pod_set(id, pods)]
    if "array" in fields and isinstance(fields.get("payload", {}), Mapping):
        fields["env"] = {**_variables(id, fields), ARRAY_INDEX: ""}  # The scheduler fills it in.
        fields.pop("export", None)
    if program := {name: fields.pop(name) for name in _OF_THE_PROGRAM if name in fields}:
        fields["payload"] = _with_program(id, fields.get("payload", {}), program)
    _write_conditions(id, fields, tenant)
    if "array" in fields:
        fields["array"] = _array(id, fields["array"])
    defaults = {"queue": default_queue(), **as_user()}
    return submitted(id, tenant, defaults | _camel(fields), has_new_id=has_new_id)


def submitted(
    id: str, tenant: str | None, fields: Mapping[str, Any], *, has_new_id: bool
) -> Request:
    """A submission with the fields of the message."""
    request = workload_request("workload.submitted", id, tenant, fields)
    return request._replace(indexes=fields.get("array", {}).get("indexes"), has_new_id=has_new_id)


def array_of(
    workload: Workload,
    indexes: str | Iterable[int],
    max_running: int | None,
    max_failures: int | None,
) -> list[Workload]:
    """One submission, or one for each index where an array cannot have those indexes."""
    if not isinstance(indexes, str):
        listed = list(indexes)
        if text := _as_ranges(listed):
            indexes = text
        elif max_running is None and max_failures is None:
            return _singly(workload, listed)
        elif not listed:
            return []
        else:
            raise BerthError("an array with a limit has up to 100,000 indexes, none negative")
    return [{**workload, "array": array_request(indexes, max_running, max_failures)}]


def tasks_of(request: Request) -> list[Request]:
    """An array as separate submissions, or none if it has a rule that needs it whole."""
    spec = decode_event(request.data)
    assert isinstance(spec, Submitted) and spec.array is not None
    if spec.array.max_running or spec.array.max_failures is not None or spec.after or spec.gates:
        return []
    tasks = map(spec.task, Indexes(spec.array.indexes))
    fields = (raw_fields(encode(task)) for task in tasks)
    ids = TaskIds.of(request)
    return [
        Request.of("workload.submitted", id, request.topic, each)
        for id, each in zip(ids, fields, strict=True)
    ]


def array_request(
    text: str, max_running: int | None = None, max_failures: int | None = None
) -> ArrayRequest:
    """Read `0-199`, or `0-199%8` for at most 8 at once."""
    indexes, percent, limit = "".join(text.split()).partition("%")
    if percent and max_running is not None:
        raise BerthError("give the limit either as `%LIMIT` or as `max_running`")
    if percent and not (limit.isascii() and limit.isdecimal() and limit[:18].strip("0")):
        raise BerthError(f"%{limit[:20]} is not a limit of 1 or more: write it like 0-199%8")
    try:
        read_ranges(indexes)
    except ValueError as error:
        raise BerthError(str(error)) from None
    most = int(limit[:19]) if percent else max_running
    return {"indexes": indexes, "max_running": most, "max_failures": max_failures}


def dependencies(conditions: Mapping[str, Any], tenant: str | None) -> list[dict[str, Any]]:
    """The `after` of a message, from the fields of `After`."""
    found = []
    for name, given in sorted(given_fields(conditions, After).items()):
        if isinstance(given, TaskIds) and given.array:
            given = given.array
        for each in (
            given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        ):
            entry = given_fields(each, Dependency) if isinstance(each, Mapping) else {"id": each}
            entry["id"] = full_id(entry.get("id", ""), tenant)
            found.append(_camel(entry | _CONDITIONS[name]))
    return found


def workload_request(kind: str, id: str, tenant: str | None, fields: Mapping[str, Any]) -> Request:
    fields = {"id": id, **fields, **({"tenant": tenant} if tenant else {})}
    return Request.of(kind, id, topics.workloads_topic(tenant), fields)


def _write_conditions(id: str, fields: dict[str, Any], tenant: str | None) -> None:
    conditions = {name: fields.pop(name) for name in _CONDITIONS if name in fields}
    if conditions and (after := dependencies(conditions, tenant)):
        fields["after"] = after
    if "not_before_time" in fields:
        fields["not_before_time"] = millis(fields["not_before_time"])
    if not isinstance(gates := fields.get("gates", ()), list | tuple):
        raise BerthError(f'{id}: `gates` must be a list of names, such as ["approval"]')
    if fields.pop("hold", False) and DEFAULT_GATE not in gates:
        fields["gates"] = [*gates, DEFAULT_GATE]


def millis(time: Time | None) -> int | None:
    return to_millis(time.timestamp()) if isinstance(time, datetime) else time


def _array(id: str, array: object) -> dict[str, Any]:
    try:
        return _camel(
            given_fields(array_request(array) if isinstance(array, str) else array, ArrayRequest)
        )
    except BerthError as error:
        raise BerthError(f"{id}: `array`: {error}") from None


def _as_ranges(indexes: list[int]) -> str | None:
    with suppress(TypeError, ValueError):
        text = write_ranges(dict.fromkeys(map(as_integer, indexes)))
        read_ranges(text)
        if len(text) < MAX_MESSAGE_BYTES * 2 // 3:  # The rest is for the payload.
            return text
    return None


def _singly(workload: Workload, indexes: Iterable[int]) -> list[Workload]:
    id, env = workload.get("id") or new_id(), workload.get("env") or {}
    if export := workload.get("export"):  # Once, and not for each.
        env = {**_exported(id, export), **env}
    return [
        {**workload, "id": task_id(id, n), "export": None, "env": {**env, ARRAY_INDEX: str(n)}}
        for n in indexes
    ]


def given_fields(fields: object, kind: Any) -> dict[str, Any]:
    """The fields that have a value. The scheduler would ignore a misspelt one in silence."""
    if not isinstance(fields, Mapping):
        raise BerthError(f"expected a dict of fields, not {type(fields).__name__}")
    known = kind.__annotations__.keys()
    for name in fields.keys() - known:
        advice = closest(str(name), known) or f"one of {', '.join(sorted(known))}"
        raise BerthError(f"there is no field {name!r}: use {advice}")
    return {name: value for name, value in fields.items() if value is not None}


def _camel(fields: Mapping[str, Any]) -> dict[str, Any]:
    split = ((name.partition("_"), value) for name, value in fields.items())
    return {head + tail.title().replace("_", ""): value for (head, _, tail), value in split}


@cache
def own_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def as_user() -> dict[str, str]:
    """The field that says who asks. A server puts its caller there instead."""
    return {"user": user} if (user := own_name()) else {}


def _pod_set(id: str, fields: dict[str, Any]) -> dict[str, Any]:
    if (nodes := fields.pop("nodes", None)) is not None:
        if fields.setdefault("count", nodes) != nodes:
            raise BerthError(f"{id}: `nodes` gives one pod to each node, so leave out `count`")
        fields["one_per_node"] = True
    if isinstance(topology := fields.get("topology"), Mapping):
        fields["topology"] = _camel(topology)
    return _camel(fields)


def _with_program(id: str, payload: object, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(payload, Mapping):
        raise BerthError(f"{id}: with `{min(given)}`, `payload` must be a dict")
    program: dict[str, Any] = {}
    if "command" in given:
        words = given["command"] if isinstance(given["command"], list | tuple) else ()
        if not words or not all(isinstance(word, str | os.PathLike) for word in words):
            raise BerthError(
                f'{id}: `command` must be a list of strings, such as ["python", "a.py"]'
            )
        program["command"] = [os.fspath(word) for word in words]
    if env := _variables(id, given):
        program["env"] = {**payload.get("env", {}), **env}
    for name in given.keys() & {"chdir", "output", "error"}:
        if not isinstance(given[name], str | os.PathLike) or not os.fspath(given[name]):
            raise BerthError(f"{id}: `{name}` must be a path")
    if "chdir" in given:
        program["chdir"] = str(Path(given["chdir"]).absolute())
    for name in ("output", "error"):
        if name in given:
            program[name] = _absolute_pattern(os.fspath(given[name]), program.get("chdir"))
    return {**payload, **program}


def _variables(id: str, given: dict[str, Any]) -> dict[str, str]:
    env = given.get("env", {})
    if not isinstance(env, Mapping) or not all(
        isinstance(name, str) and isinstance(value, str) for name, value in env.items()
    ):
        raise BerthError(f'{id}: `env` must map names to strings, such as {{"SEED": "1"}}')
    return {**_exported(id, given.get("export", "")), **env}


def _exported(id: str, text: object) -> dict[str, str]:
    try:
        if not isinstance(text, str):
            raise ValueError('write it like "ALL" or "PATH,SEED=1"')
        return exported(text)
    except ValueError as error:
        raise BerthError(f"{id}: `export`: {error}") from None


def _absolute_pattern(pattern: str, directory: str | None) -> str:
    if pattern.startswith("/"):
        return pattern
    directory = directory or str(Path.cwd())
    # A backslash switches the patterns off, and otherwise the directory's name must not be one.
    return str(Path(directory if "\\" in pattern else directory.replace("%", "%%"), pattern))
