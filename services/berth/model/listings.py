"""What can be asked of a pool as it is now, and the answers."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, field

from berth.model.config import Config
from berth.model.limits import Millis, Name, ShortText
from berth.model.quantity import Amount
from berth.model.shares import MAX_LISTED_USERS
from berth.model.status import NodeStatus, PoolStatus, QueueStatus, View, WaitReason, WorkloadStatus

MAX_ROWS = 500
MAX_HINTS = 20
USERS_LISTED = 20

Limit = Annotated[int, Meta(ge=1, le=MAX_ROWS)]
Offset = Annotated[int, Meta(ge=0, le=10**9)]
Cursor = Annotated[str, Meta(max_length=4096)]

LiveState = Literal["waiting", "admitted", "running", "evicting"]
# `finished` stands for all five.
EndState = Literal["finished", "succeeded", "failed", "cancelled", "evicted", "rejected"]
LIVE_STATES: tuple[LiveState, ...] = get_args(LiveState)
END_STATES: tuple[EndState, ...] = get_args(EndState)


class WorkloadQuery(View, kw_only=True):
    """All that is given must match. Live work comes first, then finished work, the latest first.

    Live work that holds resources goes by queue and id. Then, queue by queue, come the ineligible
    by id and the others by their place in line.
    """

    # Without any, all live work.
    state: tuple[Literal[LiveState, EndState], ...] = ()
    queue: tuple[Name, ...] = ()
    user: Name | None = None
    name: Name | None = None
    class_: Name | None = field(name="class", default=None)
    node: Name | None = None
    array: Name | None = None
    # Of the id.
    prefix: Name | None = None
    # A part of the id, name, user or queue, in any case.
    search: ShortText = ""
    reason: Name | None = None
    # Only waiting work: that which waits for room, or else for a dependency, a gate or a time.
    eligible: bool | None = None
    # It had been submitted before `until`, and had not finished before `since`.
    since: Millis | None = None
    until: Millis | None = None
    # The tasks of an array that stand alike share a row.
    fold: bool = False
    limit: Limit = 50
    # The `next` of the page before.
    cursor: Cursor | None = None


class WorkloadPage(View, kw_only=True):
    items: list[WorkloadStatus]
    # On the first page only, and not where counting would take long.
    total: int | None = None
    # Until it is left out there may be more, even after a short page.
    next: str | None = None


class Paging(View, kw_only=True):
    search: ShortText = ""
    offset: Offset = 0
    limit: Limit = 50


class QueueQuery(Paging, kw_only=True):
    cohort: Name | None = None


class QueuePage(View, kw_only=True):
    items: list[QueueStatus]
    total: int


class SharesQuery(View, kw_only=True):
    # By its name or an alias.
    queue: Name | None = None
    user: Name | None = None
    # The most to list for each queue. Where many queues have many users, fewer are.
    users: Annotated[int, Meta(ge=0, le=MAX_LISTED_USERS)] = USERS_LISTED


class NodePage(View, kw_only=True):
    items: list[NodeStatus]
    total: int


class TreeQuery(Paging, kw_only=True):
    # The cohorts that are folded or unfolded by hand.
    toggle: tuple[Name, ...] = ()


class Branch(View, kw_only=True):
    """A queue, or a cohort with all that is below it. Amounts are by resource."""

    kind: Literal["cohort", "queue"]
    name: str
    parent: str | None
    depth: int
    active: bool
    pending: int
    admitted: int
    nominal: dict[str, Amount]
    usage: dict[str, Amount]
    # Usage above quota, flavor by flavor.
    borrowed: dict[str, Amount]
    queues: int | None = None
    open: bool | None = None
    # Of the pending.
    ineligible: int = 0


class TreePage(View, kw_only=True):
    items: list[Branch]
    total: int


class DecisionPage(View, kw_only=True):
    """The newest come first. Each lacks its payload, and whatever else can be large."""

    items: list[dict[str, Any]]
    total: int


class Outline(View, kw_only=True):
    """The little that is worth knowing beside any other answer."""

    pool: str
    # 0 until there is a config.
    revision: int
    paused: bool
    nodes_silent: bool
    # The names that are cordoned, though no node reports under them.
    absent_cordons: list[str]
    # As in the overview.
    warnings: list[str]


class Overview(View, kw_only=True):
    pool: str
    now: int
    # When all this was last known to be current.
    read_time: int
    # Sentences on why it may be out of date: no scheduler runs, or the bus cannot be reached.
    warnings: list[str]
    status: PoolStatus
    placement: str
    ignored_resources: tuple[str, ...]
    device_resources: tuple[str, ...]
    queues: int
    pending: int
    ineligible: int
    admitted: int
    evicting: int
    oldest_pending_time: int | None
    blocked: dict[WaitReason, int]
    held_back: dict[WaitReason, int]
    nominal: dict[str, Amount]
    usage: dict[str, Amount]


class HintQuery(View, kw_only=True):
    id: Annotated[tuple[Name, ...], Meta(max_length=MAX_HINTS)] = ()
    node: Annotated[tuple[Name, ...], Meta(max_length=MAX_HINTS)] = ()


class Hints(View, kw_only=True):
    """For each name that may be a typo, a sentence such as "Did you mean train-17?"."""

    hints: dict[str, str]


class ConfigQuery(View, kw_only=True):
    # An earlier one, in place of the one in force.
    revision: Annotated[int, Meta(ge=1)] | None = None


class ConfigInForce(View, kw_only=True):
    revision: int
    config: Config | None
