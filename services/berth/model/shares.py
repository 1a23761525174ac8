"""Who has used what, what is left of the budgets, and who is next.

Hours are of a resource's base unit: core hours, byte hours, device hours.
"""

from typing import Literal

from berth.model.config import LineOrder
from berth.model.quantity import Resources
from berth.model.status import View

Hours = dict[str, float]

MAX_LISTED_USERS = 1000


class BudgetStatus(View, kw_only=True):
    """One resource of one budget, in hours of the present period."""

    kind: Literal["queue", "cohort"]
    name: str
    resource: str
    hours: float
    spent: float
    # What running work may still use by its limits.
    committed: float
    # When the period ends, if it does.
    renewal_time: int | None = None


class UserShare(View, kw_only=True):
    # None stands for all work that names no user.
    user: str | None
    weight: float
    # Recent use, which halves in each half-life.
    used_hours: Hours
    held: Resources
    running: int
    waiting: int
    # Of `perUserHours`.
    budgets: list[BudgetStatus] = []


class QueueShare(View, kw_only=True):
    queue: str
    cohort: str | None
    weight: float
    line_order: LineOrder
    # Recent use, and the part of it that was borrowed, which is what counts among queues.
    used_hours: Hours
    borrowed_hours: Hours
    held: Resources
    # Its own, and then those of the cohorts above it.
    budgets: list[BudgetStatus] = []
    # The first in its line that no limit or budget holds back.
    next: str | None = None
    next_user: str | None = None
    # Those who have used most, and how many there are in all.
    users: list[UserShare] = []
    user_count: int = 0


class Shares(View, kw_only=True):
    time: int
    # None if no queue remembers use. Then there are no hours and no users.
    half_life_seconds: float | None
    queues: list[QueueShare]
