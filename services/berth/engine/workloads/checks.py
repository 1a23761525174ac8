"""Works out a queue's indexes afresh from its workloads, and compares."""

from collections import Counter

from berth.engine.quota.accounts import UNLIMITED
from berth.engine.workloads.queue import QueueState, Victim
from berth.engine.workloads.workload import Workload
from berth.model.state import Phase


def check_queue(queue: QueueState, workloads: list[Workload], protected: set[Workload]) -> None:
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
        if queue.exposed and workload.terms.preemptible and workload not in protected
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
