"""The cohorts, queues and scopes that a config describes."""

from collections import Counter
from collections.abc import Iterable

from berth.engine.quota.accounts import UNLIMITED, Account, Cohort, Member
from berth.engine.quota.budgets import Ledger
from berth.engine.quota.usage import Memory, Records
from berth.engine.workloads.checks import check_queue
from berth.engine.workloads.layout import FLEET, Kept, Layout
from berth.engine.workloads.queue import QueueState, Scope
from berth.engine.workloads.shape import FLEET_FLAVOR
from berth.engine.workloads.workload import Terms, Workload
from berth.model import config as model
from berth.model.config import Config, Queue, Quota
from berth.model.limits import to_millis
from berth.model.state import Phase

Spec = model.Cohort | Queue


class QueueTree:
    def __init__(self, records: Records) -> None:
        """It is empty until `lay_out`."""
        self.layout = Layout(Config(), {})
        self.cohorts: dict[str, Cohort] = {}
        self.queues: dict[str, QueueState] = {}
        self.aliases: dict[str, QueueState] = {}
        self.tenants: set[str | None] = set()
        # Stands for the live nodes. Only they limit its queues, so it has shares but no quota.
        self.fleet_cohort = Cohort(FLEET, -1, model.DEFAULT_WEIGHT, None)
        self.fleet_cohort.unlimited = True
        self.fleet_cohort.height = 1
        # Under placement all trees compete for the same nodes.
        self.shared_scope: Scope | None = None
        self.default_priority_class: str | None = None
        self.half_life = Memory(records, None).half_life
        # By whether it is a cohort's, and by name. And the queues under each.
        self.ledgers: dict[tuple[bool, str], Ledger] = {}
        self.under: dict[Ledger, list[QueueState]] = {}
        self._records = records
        # By root, the members of each tree. A parent precedes its children.
        self._trees: dict[Member, list[tuple[Member, Spec]]] = {}
        self._scopes: dict[Member, Scope] = {}
        self._terms: dict[str | None, Terms] = {}

    def lay_out(self, layout: Layout, kept: Kept) -> list[Scope]:
        """Queues that are not kept must be empty. Gives the scopes that have changed."""
        self.layout, settings = layout, layout.config.settings
        trees_before, scopes_before = self._trees, self._scopes
        self._make_members(kept)
        self._read_names()
        self.half_life = Memory(self._records, settings.usage).half_life

        if layout.is_placing and self.shared_scope is None:
            self.shared_scope = self._new_scope()
        self._scopes = {
            root: self.shared_scope or scopes_before.get(root) or self._new_scope()
            for root in self._trees
        }
        changed = {scopes_before[root]: None for root in trees_before if root not in self._trees}
        for root, members in self._trees.items():
            if members != trees_before.get(root):
                changed[self._scopes[root]] = None
                _fill_accounts(members)
        for scope in changed:
            scope.queues = []
            scope.borrowers.clear()
        for queue in self.queues.values():
            queue.scope = self._scopes[queue.root]
            if queue.scope in changed:
                queue.join_scope()
        self._keep_users(kept)
        for queue in self.queues.values():
            if queue.catalog.shares_fleet and queue.name not in kept.queues:
                for resource in sorted(self.fleet_cohort.lendable):
                    queue.open_account(FLEET_FLAVOR, resource)
        return list(changed)

    def resolve(self, namespace: str, name: str) -> QueueState | None:
        """The queue that a workload means. An alias in its own namespace comes first."""
        queue = self.queues.get(name)
        if self.aliases:
            queue = self.aliases.get(f"{namespace}/{name}") or queue or self.aliases.get(name)
        return None if queue is None or (queue.retired and queue.is_gone()) else queue

    def terms_of(self, priority_class: str | None) -> Terms:
        return self._terms.get(priority_class) or self._terms[None]

    def share_out(self, capacity: dict[str, int]) -> None:
        """The queues without quotas have their shares of what the live nodes have."""
        is_new = capacity.keys() - self.fleet_cohort.lendable.keys()
        self.fleet_cohort.lendable = capacity
        for queue in self.queues.values():
            if queue.catalog.shares_fleet:
                queue.note_new_share()
                for resource in sorted(is_new):
                    queue.open_account(FLEET_FLAVOR, resource)

    def check(self, workloads: Iterable[Workload], protected: Iterable[Workload]) -> None:
        """Work out lines, use and victims afresh from the workloads, and compare."""
        by_queue: dict[str, list[Workload]] = {name: [] for name in self.queues}
        planned: Counter[Account] = Counter()
        present: Counter[Account] = Counter()
        for workload in workloads:
            by_queue[workload.queue_name].append(workload)
            if workload.phase is not Phase.EVICTING:
                planned.update(workload.demand)
            if workload.phase.holds_resources:
                present.update(workload.demand)
        for member in *self.queues.values(), *reversed(self.cohorts.values()), self.fleet_cohort:
            for account in member.accounts.values():
                found = account.used, account.present.used
                assert found == (planned[account], present[account]), f"{member.name} miscounts"
                if account.parent is not None:
                    planned[account.parent] += max(0, planned[account] - account.kept)
                    present[account.parent] += max(0, present[account] - account.kept)
        spared = set(protected)
        for name, queue in self.queues.items():
            check_queue(queue, by_queue[name], spared)

    def _make_members(self, kept: Kept) -> None:
        layout, cohorts_before, queues_before = self.layout, self.cohorts, self.queues
        self.cohorts, self.queues, self._trees = {}, {}, {}
        for index, (name, cohort_spec) in enumerate(layout.cohorts.items()):
            parent = self.cohorts.get(cohort_spec.parent or "")
            cohort = self.cohorts[name] = (
                cohorts_before[name] if name in kept.cohorts else Cohort(name, 0, 0, parent)
            )
            cohort.index, cohort.weight, cohort.subcohorts = index, cohort_spec.weight, []
            if parent:
                parent.subcohorts.append(cohort)
            self._trees.setdefault(cohort.root, []).append((cohort, cohort_spec))
        for index, (name, spec) in enumerate(layout.queues.items(), len(self.cohorts)):
            if name in kept.queues:
                queue = queues_before[name]
                queue.index, queue.weight = index, spec.weight
                queue.spec, queue.config = spec, layout.config
            else:
                above = layout.parent_of(spec)
                parent = self.fleet_cohort if above == FLEET else self.cohorts.get(above or "")
                queue = QueueState(name, index, spec, parent, layout.config)
                queue.exposed = layout.is_exposed(spec)
            self.queues[name] = queue
            self._trees.setdefault(queue.root, []).append((queue, spec))

    def _read_names(self) -> None:
        queues, config = self.queues.values(), self.layout.config
        self.aliases = {alias: queue for queue in queues for alias in queue.spec.aliases}
        self.tenants = {queue.spec.tenant for queue in queues} - {None}
        classes, grace = config.priority_classes, config.settings.eviction_grace_seconds
        self.default_priority_class = next((n for n in classes if classes[n].default), None)
        self._terms = {None: Terms(True, to_millis(grace))}
        for name, each in classes.items():
            own = each.eviction_grace_seconds
            self._terms[name] = Terms(each.preemptible, to_millis(grace if own is None else own))

    def _new_scope(self) -> Scope:
        settings = self.layout.config.settings
        return Scope(settings.fair_sharing, Memory(self._records, settings.usage))

    def _keep_users(self, kept: Kept) -> None:
        config, before = self.layout.config, self.ledgers
        self.ledgers, self.under = {}, {}
        for is_cohort, specs in (True, config.cohorts), (False, config.queues):
            for name, spec in specs.items():
                if spec.budget is None:
                    continue
                if name in (kept.cohorts if is_cohort else kept.queues):
                    ledger = before[is_cohort, name]
                else:
                    ledger = Ledger(name, is_cohort, spec.budget, self._records)
                self.ledgers[is_cohort, name], self.under[ledger] = ledger, []
        usage = config.settings.usage
        for queue in self.queues.values():
            if queue.name not in kept.queues:
                above = [(isinstance(each, Cohort), each.name) for each in queue.path()]
                ledgers = [self.ledgers[each] for each in above if each in self.ledgers]
                if usage or ledgers or queue.spec.per_user or queue.spec.line_order != "Arrival":
                    queue.keep_users(ledgers)
            for ledger in queue.users.ledgers if queue.users else ():
                self.under[ledger].append(queue)


def _fill_accounts(members: list[tuple[Member, Spec]]) -> None:
    """Totals and use go up from the leaves of one tree, and ceilings come down."""
    root = members[0][0].root
    if isinstance(root, Cohort) and root.unlimited:
        root.forget_shares()
        return
    for member, _ in members:
        member.clear_totals()
    for member, spec in reversed(members):
        _settle_totals(member, spec.quotas)
        if member.parent and not (isinstance(member, QueueState) and member.retired):
            member.parent.height = max(member.parent.height, member.height + 1)
    for member, _ in members:
        if isinstance(member, Cohort):
            for flavor, resource in list(root.accounts):
                member.open_account(flavor, resource)
        for account in member.accounts.values():
            above = account.parent.ceiling if account.parent else UNLIMITED
            account.ceiling = min(account.kept + above, account.cap)
            if isinstance(member, Cohort):
                lendable = member.lendable.get(account.resource, 0)
                member.lendable[account.resource] = lendable + account.ceiling


def _settle_totals(member: Member, quotas: tuple[Quota, ...]) -> None:
    """Add a member's own quota to what its children lend it, and lend on what it does not keep."""
    by_flavor: dict[tuple[str, str], Quota] = {}
    for quota in quotas:
        for resource, nominal in quota.nominal.pairs:
            account = member.open_account(quota.flavor, resource)
            account.is_listed, account.nominal = True, nominal
            account.total += nominal
            by_flavor[quota.flavor, resource] = quota
    for slot, account in member.accounts.items():
        if account.parent is None:
            account.cap = account.total
        else:
            if own := by_flavor.get(slot):
                account.kept = max(0, account.total - own.lending_limit.get(slot[1], UNLIMITED))
                account.cap = account.total + own.borrowing_limit.get(slot[1], UNLIMITED)
            account.parent.total += account.total - account.kept
            account.parent.used += max(0, account.used - account.kept)
            account.parent.present.used += max(0, account.present.used - account.kept)
        present = account.present
        present.total, present.kept, present.cap = account.total, account.kept, account.cap
