"""What the public API takes and returns when it lists and explains."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypedDict

import msgspec
from msgspec import Struct

from berth.client.producing.submissions import Time, full_id, given_fields, millis
from berth.client.values import End, Result
from berth.model import explanation
from berth.model.errors import BerthError
from berth.model.listings import MAX_ROWS, WorkloadQuery
from berth.model.status import WorkloadState, WorkloadStatus
from berth.wire.codec import encode


class Filters(TypedDict, total=False):
    """All that are given must match. Without `state`, it is all live work."""

    state: str | Sequence[str] | None
    queue: str | Sequence[str] | None
    user: str | None
    name: str | None
    class_: str | None
    node: str | None
    array: str | None
    prefix: str | None
    search: str | None
    reason: str | None
    eligible: bool | None
    since: Time | None
    until: Time | None
    fold: bool | None


def query_of(filters: Mapping[str, Any], tenant: str | None) -> WorkloadQuery:
    """A tenant is shown only its own work."""
    fields = given_fields(filters, Filters)
    for name in fields.keys() & {"state", "queue"}:
        fields[name] = [fields[name]] if isinstance(fields[name], str) else fields[name]
    for name in fields.keys() & {"since", "until"}:
        fields[name] = millis(fields[name])
    for name in fields.keys() & {"array", "prefix"}:
        fields[name] = full_id(fields[name], tenant)
    if tenant:
        fields.setdefault("prefix", f"{tenant}/")
    fields = {name.rstrip("_"): value for name, value in fields.items()}
    try:
        return msgspec.convert(fields | {"limit": MAX_ROWS}, WorkloadQuery)
    except msgspec.ValidationError as error:
        raise BerthError(f"a filter is not valid: {error}") from None


class WorkloadInfo(Struct, frozen=True, rename="camel", kw_only=True):
    """One row of a listing. Times are in epoch milliseconds, and `requests` are for all pods."""

    id: str
    queue: str
    class_: str = msgspec.field(name="class")
    name: str | None = None
    user: str | None = None
    state: WorkloadState
    priority: int
    attempt: int
    pods: int
    requests: dict[str, int | float]
    submitted_time: int
    # When it entered this state.
    since: int
    # While it waits: its place in its queue's line, from 1, and why.
    position: int | None = None
    reason: str | None = None
    nodes: dict[str, int] = {}
    array: str | None = None
    index: int | None = None
    # Of a row that stands for several tasks.
    indexes: str | None = None
    tasks: int | None = None
    # Once it has finished.
    outcome: str | None = None
    end_reason: str | None = None
    exit_code: int | None = None
    message: str | None = None

    @classmethod
    def of(cls, status: WorkloadStatus) -> Self:
        return msgspec.json.decode(encode(status), type=cls)


class Explanation(Struct, frozen=True):
    """Why a workload is where it is. `fields` is the whole JSON object of `berth why --json`."""

    id: str
    queue: str
    state: WorkloadState
    # One sentence, which starts with the id.
    summary: str
    reason: str | None
    outcome: str | None
    # Sentences, each a change that would get it started sooner.
    remedies: list[str]
    fields: dict[str, Any]

    @classmethod
    def of(cls, found: explanation.Explanation | End) -> Self:
        fields = msgspec.json.decode(encode(found))
        if isinstance(found, explanation.Explanation):
            state, summary, outcome = found.state, found.summary, fields.get("outcome")
        else:
            result = Result.of(found)
            state, summary, outcome = "finished", f"{result}.", result.outcome
        reason, remedies = fields.get("reason"), fields.get("remedies", [])
        return cls(found.id, found.queue, state, summary, reason, outcome, remedies, fields)

    def __str__(self) -> str:
        return self.summary
