"""A producer's events, built from Python values and checked as the scheduler will check them."""

import getpass
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec

from berth.client.program import ARRAY_INDEX, exported
from berth.log.base import Log
from berth.model.errors import BerthError
from berth.model.topics import workloads_topic
from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event
from berth.wire.problems import closest

DEFAULT_QUEUE = "default"

_ID_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"
_BATCH = 5000
_OF_THE_PROGRAM = ("command", "env", "export", "chdir", "output", "error")


class _Pods(TypedDict, total=False):
    count: int
    min_count: int | None
    requests: Mapping[str, float | str]
    node_selector: Mapping[str, str]
    tolerations: Sequence[Mapping[str, str]]
    node_affinity: Sequence[Sequence[Mapping[str, Any]]]
    one_per_node: bool
    # Short for `count` and `one_per_node`.
    nodes: int | None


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
    retry_on_timeout: bool | None
    uniformity_label: str | None
    payload: Any
    # These go into `payload`, for an agent that runs commands. Paths count from `chdir`, which
    # like them counts from this process's directory.
    command: Sequence[str] | None
    env: Mapping[str, str] | None
    export: str | None
    chdir: str | os.PathLike[str] | None
    output: str | os.PathLike[str] | None
    error: str | os.PathLike[str] | None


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
        fields["pod_sets"] = [_pod_set(id, _given(each, known)) for each in fields["pod_sets"]]
    elif pods.keys() <= {"requests"}:
        fields["requests"] = pods.get("requests", {})
    else:
        fields["pod_sets"] = [_pod_set(id, pods)]
    if program := {name: fields.pop(name) for name in _OF_THE_PROGRAM if name in fields}:
        fields["payload"] = _with_program(id, fields.get("payload", {}), program)
    defaults = {"queue": os.environ.get("BERTH_QUEUE") or DEFAULT_QUEUE}
    if user := _own_name():
        defaults["user"] = user
    return _checked("workload.submitted", id, tenant, defaults | _camel(fields))


def array_of(workload: Workload, indexes: Iterable[int]) -> list[Workload]:
    id, env = workload.get("id") or new_id(), workload.get("env") or {}
    if export := workload.get("export"):  # Once, and not for each.
        env = {**_exported(id, export), **env}
    return [
        {**workload, "id": f"{id}-{index}", "export": None, "env": {**env, ARRAY_INDEX: str(index)}}
        for index in indexes
    ]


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


@cache
def _own_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def _pod_set(id: str, fields: dict[str, Any]) -> dict[str, Any]:
    if (nodes := fields.pop("nodes", None)) is not None:
        if fields.setdefault("count", nodes) != nodes:
            raise BerthError(f"{id}: `nodes` gives one pod to each node, so leave out `count`")
        fields["one_per_node"] = True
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


def _checked(kind: str, id: str, tenant: str | None, fields: Mapping[str, Any]) -> Checked:
    try:
        data = encode({"type": kind, "id": id, **fields, **({"tenant": tenant} if tenant else {})})
        decode_event(data)
    except UnicodeEncodeError:
        raise BerthError(f"{id[:60]!a}: some text is not valid UTF-8") from None
    except (InvalidEvent, TypeError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise BerthError(f"{id[:60]}: {error}") from None
    return Checked(id, data)
