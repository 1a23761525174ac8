"""What a listing leaves out about a workload: what it was submitted with, and its attempts."""

from typing import Annotated

from msgspec import Meta

from berth.model.events import Dependency
from berth.model.explanation import Usage
from berth.model.history import Attempt
from berth.model.limits import Name
from berth.model.listings import MAX_ROWS
from berth.model.status import View


class DetailsQuery(View, kw_only=True):
    ids: Annotated[tuple[Name, ...], Meta(max_length=MAX_ROWS)]
    # Also the `attempts` of live work.
    attempts: bool = False
    # Also the `maxRuntimeSeconds` and `notes` of finished work, from its last admission.
    admitted: bool = False


class Details(View, kw_only=True):
    id: str
    user: str | None = None
    submitted_time: int
    is_live: bool = False
    # Of finished work.
    outcome: str | None = None
    cancelled_by: str | None = None
    # While the scheduler remembers it.
    usage: Usage | None = None
    attempts: list[Attempt] = []
    # Its own, or else its queue's.
    max_runtime_seconds: float | None = None
    # Of live work.
    after: tuple[Dependency, ...] = ()
    not_before_time: int | None = None
    max_running: int | None = None
    # The payload's `notes`, for its owner or an admin.
    notes: dict[str, str] = {}


class DetailsPage(View, kw_only=True):
    """For the first of the ids, or for all: ask again for the rest. An unknown one is null."""

    items: list[Details | None]
