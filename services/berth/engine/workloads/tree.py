"""Builds the quota trees, scopes and brackets that a config describes."""

from berth.engine.quota.accounts import UNLIMITED, Cohort, Member
from berth.engine.scheduling.bracket import Bracket
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.scope import Scope
from berth.model import config as model
from berth.model.config import Config, Queue, Quota
from berth.model.limits import to_millis


class Layout:
    def __init__(self, config: Config, retired: dict[str, Queue]) -> None:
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
        self._seat_queues()

    def resolve(self, namespace: str, name: str) -> QueueState | None:
        """The queue that a workload means. An alias in its own namespace comes first."""
        queue = self.queues.get(name)
        if self.aliases:
            queue = self.aliases.get(f"{namespace}/{name}") or queue or self.aliases.get(name)
        return None if queue is None or queue.is_gone() else queue

    def terms_of(self, priority_class: str | None) -> tuple[bool, int]:
        """Whether work of this class can be preempted, and its grace."""
        return self._terms.get(priority_class, self._plain_terms)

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
                    member.account(flavor, resource)
            for account in member.accounts.values():
                above = account.parent.ceiling if account.parent else UNLIMITED
                account.ceiling = min(account.kept + above, account.cap)
                if isinstance(member, Cohort):
                    lendable = member.lendable.get(account.resource, 0)
                    member.lendable[account.resource] = lendable + account.ceiling

    def _seat_queues(self) -> None:
        fair = self._config.settings.fair_sharing
        scopes: dict[Member, Scope] = {}
        brackets: dict[Cohort, Bracket] = {}

        def bracket_of(cohort: Cohort | None, scope: Scope) -> Bracket:
            if cohort is None or not fair:
                return scope.bracket
            if cohort not in brackets:
                brackets[cohort] = Bracket(cohort)
                bracket_of(cohort.parent, scope).children.append(brackets[cohort])
            return brackets[cohort]

        reclaiming = {
            queue.root
            for queue in self.queues.values()
            if queue.spec.preemption.reclaim_within_cohort != "Never"
        }
        for queue in self.queues.values():
            if queue.root not in scopes:
                scopes[queue.root] = self.shared_scope or Scope(fair)
            queue.scope = scopes[queue.root]
            queue.scope.queues.append(queue)
            queue.bracket = bracket_of(queue.parent, queue.scope)
            queue.exposed = queue.active and (
                queue.root in reclaiming or queue.spec.preemption.within_queue != "Never"
            )


def _settle_totals(member: Member, quotas: tuple[Quota, ...]) -> None:
    """Add a member's own quota to what its children lend it, and lend on what it does not keep."""
    by_flavor: dict[tuple[str, str], Quota] = {}
    for quota in quotas:
        for resource, nominal in quota.nominal.pairs:
            account = member.account(quota.flavor, resource)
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
