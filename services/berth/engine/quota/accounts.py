"""The quota tree and its arithmetic.

A *slot* is a flavor and a resource. Each *member* of a tree, queue or cohort, has an *account*
for each slot, linked to its parent's account for the same slot.
"""

from collections.abc import Iterator, Mapping
from heapq import heapify, heappop, heappush
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth.engine.backfill.holds import Hold, Seniority
    from berth.engine.workloads.queue import QueueState

UNLIMITED = 1 << 120

# Shares are ratios whose denominators are far below 2^256. At this precision two different
# ratios never round to the same integer, so integers compare exactly as the fractions would.
SHARE_BITS = 512
# Lifts a borrower of weight 0 above every other.
WEIGHTLESS = 1 << (2 * SHARE_BITS)

Demand = Mapping["Account", int]


class Balance:
    """How much of a slot a member has, keeps for itself, may reach by borrowing, and uses."""

    __slots__ = ("above", "cap", "kept", "total", "used")

    def __init__(
        self, above: "Balance | None", total: int = 0, kept: int = 0, cap: int = UNLIMITED
    ):
        self.above = above
        self.total = total
        self.kept = kept
        self.cap = cap
        self.used = 0

    def add(self, amount: int) -> None:
        """Change the use here, and above by the part that is not covered by what is kept."""
        balance: Balance | None = self
        while balance is not None:
            before = balance.used
            balance.used = before + amount
            if kept := balance.kept:
                amount = max(0, balance.used - kept) - max(0, before - kept)
            balance = balance.above

    def free(self) -> int:
        """What could still be used here. It is negative where quota shrank under running work."""
        headroom = self.cap - self.used
        if self.above is None:
            return headroom
        reachable = self.above.free()
        if self.kept > self.used:
            reachable += self.kept - self.used
        return reachable if reachable < headroom else headroom

    def fits(self, amount: int) -> bool:
        return not amount or amount <= self.free()

    def spare(self) -> int:
        return max(0, self.kept - self.used)

    def headroom(self) -> int:
        return self.cap - self.used

    def scarcity(self) -> int:
        return -self.free()

    def unused(self) -> int:
        return self.total - self.used


class Account(Balance):
    """A balance as it will be once evicted work has left and every claim has started.

    All planning is done on these numbers. `present` has what is really held now.
    """

    __slots__ = (
        "borrowers",
        "by_priority",
        "ceiling",
        "flavor",
        "is_listed",
        "member",
        "nominal",
        "parent",
        "present",
        "resource",
        "root",
    )

    def __init__(self, member: "Member", flavor: str, resource: str) -> None:
        parent = member.parent.account(flavor, resource) if member.parent else None
        super().__init__(parent, cap=UNLIMITED if parent or member.unlimited else 0)
        self.member = member
        self.flavor = flavor
        self.resource = resource
        self.parent: Account | None = parent
        self.root: Account = parent.root if parent else self
        self.is_listed = False
        self.nominal = 0
        self.ceiling: int = parent.ceiling if parent else self.cap
        self.present: Balance = Balance(parent.present if parent else None, cap=self.cap)
        # At a root: the queues that are over in this slot.
        self.borrowers: dict[QueueState, None] = {}
        # At a queue: what its preemptible work uses, by priority.
        self.by_priority: dict[int, int] = {}

    def source(self, amount: int) -> "Account":
        """The nearest account on the way up whose own quota covers `amount`, or else the root."""
        account = self
        while account.parent is not None and account.used + amount > account.total:
            amount -= account.spare()
            account = account.parent
        return account

    def level(self, amount: int) -> int:
        """How far away the quota for `amount` comes from. Above 0 is borrowing."""
        return self.source(amount).member.height


class Member:
    """A queue or a cohort."""

    __slots__ = (
        "accounts",
        "height",
        "holds",
        "index",
        "name",
        "parent",
        "root",
        "unlimited",
        "weight",
    )

    def __init__(self, name: str, index: int, weight: int, parent: "Cohort | None") -> None:
        self.name = name
        self.index = index
        self.weight = weight
        self.parent = parent
        self.root: Member = parent.root if parent else self
        self.height = 0
        self.unlimited = False
        self.accounts: dict[tuple[str, str], Account] = {}
        # By root account, the holds of the queues right below it, or of a lone queue itself.
        self.holds: dict[Account, list[tuple[Seniority, Hold]]] = {}

    def account(self, flavor: str, resource: str) -> Account:
        account = self.accounts.get((flavor, resource))
        if account is None:
            account = self.accounts[flavor, resource] = Account(self, flavor, resource)
        return account

    def path(self) -> Iterator["Member"]:
        """This member and those above it."""
        member: Member | None = self
        while member is not None:
            yield member
            member = member.parent

    def is_over(self, slots: Demand | list[Account] | None = None) -> bool:
        """Whether it uses more than it has in any of these accounts' slots, or in any at all."""
        if slots is None:
            return any(account.used > account.total for account in self.accounts.values())
        return any(self.account(slot.flavor, slot.resource).unused() < 0 for slot in slots)

    def share(self) -> int:
        """The largest part of any resource that it borrows, over its weight, in fixed point."""
        borrowed: dict[str, int] = {}
        for account in self.accounts.values():
            if (excess := account.used - account.total) > 0:
                borrowed[account.resource] = borrowed.get(account.resource, 0) + excess
        return self.share_of(borrowed) if borrowed else 0

    def standing_with(self, demand: Demand) -> tuple[int, int]:
        """With the demand of a queue below it: whether it is over in those slots, and its share."""
        charge(demand)
        standing = self.is_over(demand), self.share()
        charge(demand, -1)
        return standing

    def share_of(self, borrowed: dict[str, int]) -> int:
        if self.parent is None:
            return 0
        share = 0
        for resource, amount in borrowed.items():
            if lendable := self.parent.lendable.get(resource):
                share = max(share, (amount << SHARE_BITS) // (lendable * (self.weight or 1)))
        return share + WEIGHTLESS if share and not self.weight else share


class Cohort(Member):
    def __init__(self, name: str, index: int, weight: int, parent: "Cohort | None") -> None:
        super().__init__(name, index, weight, parent)
        self.subcohorts: list[Cohort] = []
        # By resource, what its children could borrow in an idle tree: the divisor of their shares.
        self.lendable: dict[str, int] = {}
        # Children whose share may have changed since `top_share` last looked.
        self.reshared: dict[Member, None] = {}
        self._shares: dict[Member, int] = {}
        self._by_share: list[tuple[int, int, Member]] = []

    def top_share(self) -> int:
        """The highest share among its children."""
        heap, shares = self._by_share, self._shares
        for child in self.reshared:
            if (share := child.share()) != shares.get(child):
                shares[child] = share
                heappush(heap, (-share, child.index, child))
        self.reshared.clear()
        if len(heap) > 2 * len(shares):
            heap[:] = [(-share, child.index, child) for child, share in shares.items()]
            heapify(heap)
        while heap and -heap[0][0] != shares[heap[0][2]]:
            heappop(heap)
        return -heap[0][0] if heap else 0


def charge(demand: Demand, sign: int = 1) -> None:
    for account, amount in demand.items():
        account.add(sign * amount)


def fits(demand: Demand) -> bool:
    return all(account.fits(amount) for account, amount in demand.items())
