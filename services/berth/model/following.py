"""What can be asked of a server about the decisions and the rounds."""

from typing import Annotated

from msgspec import Meta

from berth.model.limits import Count, Name
from berth.model.status import View

MAX_FILTERS = 100

_Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_FILTERS)]


class DecisionQuery(View, kw_only=True):
    """Each filter may be given several times, and all that are given must match."""

    # The first one wanted, or 0 for the oldest. By default the next with `follow`, or else 0.
    from_seq: Count | None = None
    follow: bool = False
    # An array's id stands for its tasks too.
    id: _Names = ()
    queue: _Names = ()
    # Such as `workload.evicted`, or `evicted` for short.
    type: _Names = ()


class LatestDecision(View, kw_only=True):
    """How far a pool has decided."""

    pool: str
    # 0 if it has decided nothing so far.
    seq: int
    # False if it has no replies topic that the server may read, so that no answer can come.
    has_replies: bool


class RoundQuery(View, kw_only=True):
    # Only rounds that touched this queue, and only its part.
    queue: Name | None = None
    # The last so many, in place of the latest, the latest that admitted and that evicted.
    last: Annotated[int, Meta(ge=1)] | None = None
