"""The quota tree and its arithmetic.

A *slot* is a flavor and a resource. Each *member* of a tree, queue or cohort, has an *account*
for each slot, linked to its parent's account for the same slot.
"""

from collections.abc import Iterable, Iterator, Mapping
from weakref import WeakValueDictionary

from berth.engine.quota.usage import Memory
from berth.engine.support.ordered import KeyedHeap, SortedTotals
from berth.model.state import Kind, Subject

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
            balance.used += amount
            if kept := balance.kept:
                amount = max(0, balance.used - kept) - max(0, balance.used - amount - kept)
            balance = balance.above

    def free(self) -> int:
        """What could still be used here. It is negative where quota shrank under running work."""
        free, spare, balance = self.cap - self.used, 0, self
        while (above := balance.above) is not None:
            if balance.kept > balance.used:
                spare += balance.kept - balance.used
            if (reachable := above.cap - above.used + spare) < free:
                free = reachable
            balance = above
        return free

    def fits(self, amount: int) -> bool:
        return not amount or amount <= self.free()

    def spare(self) -> int:
        return self.kept - self.used if self.kept > self.used else 0

    def headroom(self) -> int:
        return self.cap - self.used

    def unused(self) -> int:
        return self.total - self.used


class Account(Balance):
    """A balance as it will be once evicted work has left and every claim has started.

    All planning is done on these numbers. `present` has what is really held now.
    """

    __slots__ = (
        "__weakref__",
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

    def __init__(self, member: "Member", flavor: str, resource: str, parent: "Account | None"):
        super().__init__(parent, cap=UNLIMITED if parent or member.unlimited else 0)
        self.member = member
        self.flavor = flavor
        self.resource = resource
        self.parent = parent
        self.root: Account = parent.root if parent else self
        self.is_listed = False
        self.nominal = 0
        # The most that it could have in an idle tree.
        self.ceiling: int = parent.ceiling if parent else self.cap
        self.present: Balance = Balance(parent.present if parent else None, cap=self.cap)
        # At a queue: what its preemptible work uses, by priority.
        self.by_priority = SortedTotals()

    def add_held(self, amount: int) -> None:
        """`add` here and in `present`, as for most runs. Where nothing is kept it is one walk."""
        account: Account | None = self
        while account is not None and not account.kept:
            account.used += amount
            account.present.used += amount
            account = account.parent
        if account is not None:
            account.add(amount)
            account.present.add(amount)

    def is_open(self) -> bool:
        return (self.flavor, self.resource) in self.member.accounts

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

    def lender(self) -> "Account | None":
        """The parent's account, or the highest above it that always has as much free."""
        above = self.parent
        while above and above.parent and not above.kept and above.cap >= UNLIMITED:
            above = above.parent
        return above

    def evictable(self, highest: int | None) -> int:
        """What its preemptible work of a priority up to `highest` uses."""
        if highest is None:
            return 0
        self.member.index_victims()
        return self.by_priority.sum_through(highest)


class Member:
    """A queue or a cohort."""

    __slots__ = (
        "_unopened",
        "accounts",
        "height",
        "index",
        "loans",
        "memory",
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
        # With a memory, what it has borrowed lately counts beside what it borrows now.
        self.memory: Memory | None = None
        self.loans = Subject(Kind.LOAN, isinstance(self, Cohort), name)
        self.accounts: dict[tuple[str, str], Account] = {}
        self._unopened: WeakValueDictionary[tuple[str, str], Account] | None = None

    def open_account(self, flavor: str, resource: str) -> Account:
        """The account for a slot that has quota or use, and so counts in shares."""
        slot = flavor, resource
        if (account := self.accounts.get(slot)) is None:
            parent = self.parent.open_account(flavor, resource) if self.parent else None
            wanted = self._unopened.pop(slot, None) if self._unopened else None
            account = self.accounts[slot] = wanted or Account(self, flavor, resource, parent)
        return account

    def account(self, flavor: str, resource: str) -> Account:
        """Users make up resources, so an account that is not open lasts only while it is wanted."""
        slot = flavor, resource
        if account := self.accounts.get(slot):
            return account
        if self._unopened is None:
            self._unopened = WeakValueDictionary()
        if (account := self._unopened.get(slot)) is None:
            parent = self.parent.account(flavor, resource) if self.parent else None
            account = self._unopened[slot] = Account(self, flavor, resource, parent)
        return account

    def clear_totals(self) -> None:
        """Forget all that follows from the quotas of its tree."""
        for account in self.accounts.values():
            account.total = account.kept = 0
            account.cap = UNLIMITED

    def index_victims(self) -> None:
        """Bring `by_priority` up to date in its accounts."""

    def path(self) -> Iterator["Member"]:
        """This member and those above it."""
        member: Member | None = self
        while member is not None:
            yield member
            member = member.parent

    def is_over(self, slots: Iterable[Account] | None = None) -> bool:
        """Whether it uses more than it has in any of these accounts' slots, or in any at all."""
        accounts = self.accounts
        for slot in accounts.values() if slots is None else slots:
            own = slot if slot.member is self else accounts.get((slot.flavor, slot.resource))
            if own is not None and own.used > own.total:
                return True
        return False

    def share(self) -> int:
        """The largest part of any resource that it borrows, over its weight, in fixed point."""
        borrowed = self._borrowed()
        return self.share_of(borrowed) if borrowed else 0

    def standing_with(self, demand: Demand) -> tuple[int, int]:
        """With a demand at or below it: whether it is over in those slots, and its score."""
        borrowed, is_over = self._borrowed(), False
        for account, amount in demand.items():
            while account.member is not self and account.parent is not None:
                amount = max(0, amount - account.spare())
                account = account.parent
            if (excess := account.used + amount - account.total) > 0:
                is_over = True
                more = amount if amount < excess else excess
                borrowed[account.resource] = borrowed.get(account.resource, 0) + more
        if self.memory is not None:
            borrowed = self.memory.with_lookahead(self.loans, borrowed, self.memory.as_of)
        return is_over, self.share_of(borrowed) if borrowed else 0

    def score(self) -> int:
        """Its share or, where use is remembered, what stands for that in who goes next."""
        return self.share() if self.memory is None else self.standing_with({})[1]

    def share_of(self, borrowed: dict[str, int]) -> int:
        if self.parent is None:
            return 0
        share = 0
        for resource, amount in borrowed.items():
            if lendable := self.parent.lendable.get(resource):
                share = max(share, (amount << SHARE_BITS) // (lendable * (self.weight or 1)))
        return share + WEIGHTLESS if share and not self.weight else share

    def loan_at(self, resource: str, share: int) -> int:
        """The most that it can borrow of one resource, and have at most this share."""
        lendable = self.parent.lendable.get(resource) if self.parent else None
        if not lendable:
            return UNLIMITED
        if not self.weight:
            share = max(0, share - WEIGHTLESS)
        return ((share + 1) * lendable * (self.weight or 1) - 1) >> SHARE_BITS

    def note_new_share(self) -> None:
        member = self
        while member.parent is not None:
            member.parent.reshared[member] = None
            member = member.parent

    def _borrowed(self) -> dict[str, int]:
        borrowed: dict[str, int] = {}
        for account in self.accounts.values():
            if (excess := account.used - account.total) > 0:
                borrowed[account.resource] = borrowed.get(account.resource, 0) + excess
        return borrowed


class Cohort(Member):
    def __init__(self, name: str, index: int, weight: int, parent: "Cohort | None") -> None:
        super().__init__(name, index, weight, parent)
        self.subcohorts: list[Cohort] = []
        # By resource, what its children could borrow in an idle tree: the divisor of their shares.
        self.lendable: dict[str, int] = {}
        # Children whose share may have changed since `top_share` last looked.
        self.reshared: dict[Member, None] = {}
        self._negated_shares: KeyedHeap[Member] = KeyedHeap()

    def clear_totals(self) -> None:
        super().clear_totals()
        self.height, self.lendable = 0, {}
        self.forget_shares()
        for account in self.accounts.values():
            account.used = account.present.used = 0

    def forget_shares(self) -> None:
        self.reshared, self._negated_shares = {}, KeyedHeap()

    def top_share(self) -> int:
        """The highest share among its children."""
        for child in self.reshared:
            self._negated_shares.set(child, child.index, -child.share())
        self.reshared.clear()
        return -(self._negated_shares.lowest() or 0)


def charge(demand: Demand, sign: int = 1) -> None:
    for account, amount in demand.items():
        account.add(sign * amount)


def fits(demand: Demand) -> bool:
    for account, amount in demand.items():  # noqa: SIM110 (a generator costs twice as much)
        if amount and amount > account.free():
            return False
    return True
