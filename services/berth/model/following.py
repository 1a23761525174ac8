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
