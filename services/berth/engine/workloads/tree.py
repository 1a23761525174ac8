"""The cohorts, queues and scopes that a config describes."""

from collections import Counter
from collections.abc import Iterable

from berth.engine.quota.accounts import UNLIMITED, Account, Cohort, Member
from berth.engine.quota.budgets import Ledger
from berth.engine.quota.usage import Memory, Records
from berth.engine.workloads.queue import QueueState, Scope, Victim
from berth.engine.workloads.shape import FLEET_FLAVOR
from berth.engine.workloads.workload import Workload
from berth.model import config as model
from berth.model.config import Config, Queue, Quota
from berth.model.limits import to_millis
from berth.model.state import Phase


class QueueTree:
    def __init__(self, config: Config, retired: dict[str, Queue], records: Records) -> None:
        self._config = config
        self._members: list[tuple[Member, tuple[Quota, ...]]] = []
        self.cohorts: dict[str, Cohort] = {}
        self.queues: dict[str, QueueState] = {}
        placing = config.settings.placement != "None"
        # Stands for the live nodes. Only they limit its queues, so it has shares but no quota.
        self.fleet_cohort = Cohort("", -1, model.DEFAULT_WEIGHT, None)
        self.fleet_cohort.unlimited = True
        self.fleet_cohort.height = 1

        for name in config.cohorts:
            self._cohort(name)
        for name, spec in (config.queues | retired).items():
            parent = self._cohort(spec.cohort) if spec.cohort else None
            if placing and parent is None and not spec.quotas:
                parent = self.fleet_cohort
            queue = self.queues[name] = QueueState(name, len(self._members), spec, parent, config)
            self._members.append((queue, spec.quotas))
        self.aliases = {
            alias: queue for queue in self.queues.values() for alias in queue.spec.aliases
        }
        self.tenants = {queue.spec.tenant for queue in self.queues.values()} - {None}

        classes = config.priority_classes
        self.default_priority_class = next(
            (name for name in classes if classes[name].default), None
        )
        grace = config.settings.eviction_grace_seconds
        self._plain_terms = True, to_millis(grace)
        self._terms: dict[str | None, tuple[bool, int]] = {
            name: (
                c.preemptible,
                to_millis(grace if c.eviction_grace_seconds is None else c.eviction_grace_seconds),
            )
            for name, c in classes.items()
        }

        self._fill_accounts()
        # Under placement all trees compete for the same nodes.
        self.shared_scope = Scope(config.settings.fair_sharing) if placing else None
        self._assign_scopes()
        self.half_life = Memory(records, config.settings.usage).half_life
        # By whether it is a cohort's, and by name. And the queues under each.
        self.ledgers: dict[tuple[bool, str], Ledger] = {}
        self.under: dict[Ledger, list[QueueState]] = {}
        self._keep_users(records)

    def resolve(self, namespace: str, name: str) -> QueueState | None:
        """The queue that a workload means. An alias in its own namespace comes first."""
        queue = self.queues.get(name)
        if self.aliases:
            queue = self.aliases.get(f"{namespace}/{name}") or queue or self.aliases.get(name)
        return None if queue is None or (queue.retired and queue.is_gone()) else queue

    def terms_of(self, priority_class: str | None) -> tuple[bool, int]:
        """Whether work of this class can be preempted, and its grace."""
        return self._terms.get(priority_class, self._plain_terms)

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
        for member, _ in [*reversed(self._members), (self.fleet_cohort, ())]:
            for account in member.accounts.values():
                found = account.used, account.present.used
                assert found == (planned[account], present[account]), f"{member.name} miscounts"
                if account.parent is not None:
                    planned[account.parent] += max(0, planned[account] - account.kept)
                    present[account.parent] += max(0, present[account] - account.kept)
        spared = set(protected)
        for name, queue in self.queues.items():
            _check_queue(queue, by_queue[name], spared)

    def _cohort(self, name: str) -> Cohort:
        if name not in self.cohorts:
            spec = self._config.cohorts.get(name, model.Cohort())
            parent = self._cohort(spec.parent) if spec.parent else None
            cohort = self.cohorts[name] = Cohort(name, len(self._members), spec.weight, parent)
            self._members.append((cohort, spec.quotas))
            if parent:
                parent.subcohorts.append(cohort)
        return self.cohorts[name]

    def _fill_accounts(self) -> None:
        """Totals go up from the leaves and ceilings come down. A parent precedes its children."""
        for member, quotas in reversed(self._members):
            _settle_totals(member, quotas)
            if member.parent and not (isinstance(member, QueueState) and member.retired):
                member.parent.height = max(member.parent.height, member.height + 1)
        for member, _ in self._members:
            if isinstance(member, Cohort):
                for flavor, resource in list(member.root.accounts):
                    member.open_account(flavor, resource)
            for account in member.accounts.values():
                above = account.parent.ceiling if account.parent else UNLIMITED
                account.ceiling = min(account.kept + above, account.cap)
                if isinstance(member, Cohort):
                    lendable = member.lendable.get(account.resource, 0)
                    member.lendable[account.resource] = lendable + account.ceiling

    def _keep_users(self, records: Records) -> None:
        config, usage = self._config, self._config.settings.usage
        for is_cohort, specs in (True, config.cohorts), (False, config.queues):
            for name, spec in specs.items():
                if spec.budget is not None:
                    ledger = Ledger(name, is_cohort, spec.budget, records)
                    self.ledgers[is_cohort, name], self.under[ledger] = ledger, []
        memories: dict[Scope, Memory] = {}
        for queue in self.queues.values():
            above = [(isinstance(each, Cohort), each.name) for each in queue.path()]
            ledgers = [self.ledgers[each] for each in above if each in self.ledgers]
            if not (usage or ledgers or queue.spec.per_user or queue.spec.line_order != "Arrival"):
                continue
            if queue.scope not in memories:
                memories[queue.scope] = Memory(records, usage)
            queue.keep_users(memories[queue.scope], ledgers)
            for ledger in ledgers:
                self.under[ledger].append(queue)
            queue.scope.remembers = usage is not None and queue.scope.fair
            for member in queue.path() if queue.scope.remembers else ():
                member.memory = memories[queue.scope]

    def _assign_scopes(self) -> None:
        scopes: dict[Member, Scope] = {}
        reclaiming = {
            queue.root
            for queue in self.queues.values()
            if queue.spec.preemption.reclaim_within_cohort != "Never"
        }
        for queue in self.queues.values():
            if queue.root not in scopes:
                scopes[queue.root] = self.shared_scope or Scope(self._config.settings.fair_sharing)
            queue.scope = scopes[queue.root]
            queue.scope.queues.append(queue)
            queue.exposed = queue.active and (
                queue.root in reclaiming or queue.spec.preemption.within_queue != "Never"
            )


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
        present = account.present
        present.total, present.kept, present.cap = account.total, account.kept, account.cap


def _check_queue(queue: QueueState, workloads: list[Workload], protected: set[Workload]) -> None:
    def having(*phases: Phase) -> list[Workload]:
        return [workload for workload in workloads if workload.phase in phases]

    queue.line.check(having(Phase.WAITING))
    pending = [workload for workload in workloads if not workload.phase.holds_resources]
    ineligible = {workload: workload.own_obstacle() for workload in having(Phase.INELIGIBLE)}
    started = [
        workload for workload in having(Phase.ADMITTED) if workload.current.started is not None
    ]
    victims = [
        (workload.expendability(), workload)
        for workload in having(Phase.CLAIMING, Phase.ADMITTED)
        if queue.exposed and workload.preemptible and workload not in protected
    ]
    expected = {
        "pending": dict.fromkeys(having(Phase.WAITING, Phase.BACKOFF, Phase.CLAIMING)),
        "ineligible": ineligible,
        "obstacles": Counter(ineligible.values()),
        "asleep": sum(array.asleep() for array in queue.arrays),
        "aside": dict.fromkeys(having(Phase.BACKOFF, Phase.CLAIMING)),
        "admitted": len(workloads) - len(pending),
        "running": len(started),
        "evicting": len(having(Phase.EVICTING)),
        "pending_bytes": sum(workload.size for workload in pending),
        "stored_bytes": sum(workload.size for workload in workloads),
    }
    assert {array.head for array in queue.arrays} == set(having(Phase.ARRAY))
    _check_victims(queue, sorted(victims))
    if queue.users is not None:
        queue.users.check(workloads)
    for name, value in expected.items():
        assert getattr(queue, name) == value, f"queue {queue.name} has the wrong {name}"
    for account in queue.accounts.values():
        is_listed = queue in queue.scope.borrowers.get(account.root, ())
        assert is_listed == (account.used > account.total), f"the borrowers leave out {queue.name}"


def _check_victims(queue: QueueState, victims: list[Victim]) -> None:
    wrong = f"queue {queue.name} has the wrong victims"
    assert queue.victims() == victims, wrong
    for slot, account in queue.accounts.items():
        using = [victim for victim in reversed(victims) if victim[1].demand.get(account)]
        assert list(queue.victims_using(queue.slots_with_victims([slot]))) == using, wrong
        assert account.evictable(UNLIMITED) == sum([run.demand[account] for _, run in using]), wrong
