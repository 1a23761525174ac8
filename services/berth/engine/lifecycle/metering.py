"""Keeps the records of use, spending and run times, and tells the lines that depend on them."""

from collections import Counter

from msgspec.structs import replace

from berth.engine.lifecycle.state import State
from berth.engine.quota import decay
from berth.engine.quota.accounts import Member
from berth.engine.quota.budgets import Ledger
from berth.engine.quota.usage import NO_RECORD, Amounts, Memory
from berth.engine.support.budget import NO_LIMIT
from berth.engine.support.ordered import KeyedHeap
from berth.engine.workloads.queue import QueueState
from berth.engine.workloads.user_line import UserLine
from berth.engine.workloads.users import User, Users
from berth.engine.workloads.workload import Workload
from berth.model.decisions import Outcome
from berth.model.state import Consumption, Kind, Phase, Run, Subject

# Of users and their run times, in the pool. Those that have been idle longest go first.
MAX_RECORDS = 100_000
_IDLE_HALF_LIVES = 20
_KEPT_RUN_TIMES = 4
_ENDS_BY_ITSELF = Outcome.SUCCEEDED, Outcome.FAILED


def book(state: State, queue: QueueState, users: Users, workload: Workload, sign: int) -> None:
    """Add a workload to its user's tally as its phase demands or, with -1, take it off."""
    name, phase = workload.spec.user or "", workload.phase
    user = users.of.get(name) or users.of.setdefault(name, User())
    if phase is Phase.ARRAY:
        array = state.workloads.arrays[workload.id]
        if sign > 0:
            user.arrays[array] = None
        else:
            del user.arrays[array]
    elif not phase.holds_resources:
        user.waiting += sign
    if phase.holds_resources or phase is Phase.CLAIMING:
        run = workload.current
        amounts = users.amounts(workload, [grant.count for grant in run.grants])
        user.running += sign
        for held in user.claimed, *((user.held, users.held) if phase.holds_resources else ()):
            _add(held, amounts, sign)
        for ledger in users.ledgers:
            was_tight = ledger.is_tight()
            if sign > 0:
                ledger.commit(
                    workload, name, amounts, run.time, run.time + users.limit_of(workload)
                )
            else:
                ledger.uncommit(workload)
            _tell_of_budget(state, ledger, name, was_tight)
        _tell(state, queue, name)
    if not (user.waiting or user.running or user.arrays):
        del users.of[name]


def note_move(
    state: State, queue: QueueState, users: Users, workload: Workload, held_before: Run | None
) -> None:
    """`held_before` is its run, if that held resources before the move."""
    name, holds = workload.spec.user or "", workload.phase.holds_resources
    own = _record(state, users.subject, users.memory, users.held)
    if own.lead == workload.id and workload.phase is not Phase.WAITING:
        own.lead = users.lead = None
    _pass_time(state, queue, users.memory)
    if holds == (held_before is not None):
        return
    _record(state, users.subject_of(name), users.memory, users.user(name).held)
    _record_loans(state, queue, users.memory)
    if held_before is not None:
        _spend(state, users, workload, held_before)
        if users.spec.line_order == "ShortestEstimate" and held_before.outcome in _ENDS_BY_ITSELF:
            _record_run_time(state, users, workload, held_before)
    _set_expiry(state, users.subject_of(name))
    idle = state.idle_records
    for _ in range(len(users.ledgers) + 2):  # As many as a move can add.
        if len(idle) > MAX_RECORDS or (idle and (idle.lowest() or 0) <= state.now):
            take(state, subject := idle.first(), None)
            state.unsaved.records[subject] = None


def set_lead(state: State, queue: QueueState, users: Users, lead: str | None) -> None:
    take(state, users.subject, replace(state.records[users.subject], lead=lead))
    state.unsaved.records[users.subject] = None


def take(state: State, subject: Subject, record: Consumption | None) -> None:
    """Put a record in place, and have all that depends on it looked at again."""
    ledger = state.tree.ledgers.get((subject.is_cohort, subject.name))
    was_tight = ledger is not None and ledger.is_tight()
    if record is None:
        state.records.pop(subject, None)
    else:
        state.records[subject] = record
    _set_expiry(state, subject)
    queue = None if subject.is_cohort else state.tree.queues.get(subject.name)
    if ledger is not None and subject.kind is Kind.USE and ledger.follow():
        _set_renewal(state, ledger)
        for each in state.tree.under[ledger]:
            _tell(state, each, None)
    elif ledger is not None:
        _tell_of_budget(state, ledger, subject.user, was_tight)
    if queue is None or queue.users is None:
        return
    if subject.kind is Kind.USE:
        _pass_time(state, queue, queue.users.memory)
        _follow_lead(state, queue, queue.users)
    elif subject.kind is Kind.RUN_TIMES and isinstance(queue.line, UserLine):
        queue.line.note_new_estimate((subject.user, subject.limit))
    elif subject.kind is Kind.USER:
        _tell(state, queue, subject.user)
    state.touch(queue)


def take_up_records(state: State) -> None:
    """After new queues have been laid out."""
    state.idle_records, state.renewals = KeyedHeap(), KeyedHeap()
    for subject in state.records:
        _set_expiry(state, subject)
    for ledger in state.tree.ledgers.values():
        _set_renewal(state, ledger)
    for queue in state.tree.queues.values():
        if (users := queue.users) is not None:
            users.memory.as_of = max(users.memory.as_of, users.own_time())


def close_records(state: State, new: Memory) -> None:
    """Before a new config: nothing is held any more, and each sum is in the new half-life."""
    old, now = Memory(state.records, state.settings.usage), state.now
    before, after = decay.weight(now, old.half_life), decay.weight(now, new.half_life)
    for subject, record in state.records.items():
        if record.held or old.half_life != new.half_life or subject.kind is Kind.USE:
            sums = old.sums(subject, now).items()
            record.decayed = {name: total * after // before for name, total in sums}
            record.time, record.held = now, {}
            state.unsaved.records[subject] = None


def open_records(state: State) -> None:
    """After a new config, with all work booked under it."""
    tree = state.tree
    for subject, record in list(state.records.items()):
        members = tree.cohorts if subject.is_cohort else tree.queues
        if subject.kind in (Kind.USE, Kind.LOAN) and subject.name not in members:
            used = Memory(state.records, state.settings.usage).used(subject, state.now)
            if not (record.spent or any(used.values())):
                del state.records[subject]
                state.unsaved.records[subject] = None
    for ledger in tree.ledgers.values():
        renew(state, ledger)
    for queue in tree.queues.values():
        if (users := queue.users) is not None:
            _record(state, users.subject, users.memory, users.held)
            _record_loans(state, queue, users.memory)
            _pass_time(state, queue, users.memory)
            for name, user in users.of.items():
                if user.held:
                    _record(state, users.subject_of(name), users.memory, user.held)
                    _set_expiry(state, users.subject_of(name))


def renew(state: State, ledger: Ledger) -> None:
    """Begin a new period, if one is due."""
    record = state.records.get(ledger.subject) or Consumption(state.now)
    period = ledger.period_at(state.on_clock(state.now))
    if record.period is None or period > record.period:
        since = period - state.counters.clock_offset
        take(state, ledger.subject, replace(record, period=period, since=since, spent={}))
        state.unsaved.records[ledger.subject] = None
    _set_renewal(state, ledger)


def next_renewal(state: State) -> int | None:
    """None while there is nothing to give back, so that a simulation comes to an end."""
    due = state.renewals.lowest()
    if due is None or not any(ledger.is_in_use() for ledger in state.renewals):
        return None
    return due - state.counters.clock_offset


def _record(state: State, subject: Subject, memory: Memory, held: Amounts) -> Consumption:
    """Bring it up to now. From now on, so much is held."""
    if (record := state.records.get(subject)) is None:
        record = state.records[subject] = Consumption(state.now)
    if record.time != state.now or record.held != held:
        sums = memory.sums(subject, state.now) if record.time != state.now else record.decayed
        record.decayed = dict.fromkeys(held, 0) | {n: total for n, total in sums.items() if total}
        record.time, record.held = state.now, dict(held)
    state.unsaved.records[subject] = None
    return record


def _record_loans(state: State, queue: QueueState, memory: Memory) -> None:
    member: Member = queue
    while member.parent is not None and state.settings.usage is not None:
        borrowed: Counter[str] = Counter()
        for account in member.accounts.values():
            borrowed[account.resource] += max(0, account.present.used - account.total)
        if +borrowed != state.records.get(member.loans, NO_RECORD).held:
            _record(state, member.loans, memory, +borrowed)
        member = member.parent


def _spend(state: State, users: Users, workload: Workload, run: Run) -> None:
    name = workload.spec.user or ""
    amounts = (
        users.amounts(workload, [grant.count for grant in run.grants]) if users.ledgers else {}
    )
    for ledger in users.ledgers:
        duration = max(0, state.now - max(run.time, ledger.since))
        named = amounts.keys() & {*ledger.hours(None), *ledger.hours(name)}
        for whose in (None, name) if ledger.hours(name) else (None,):
            cost = {each: amounts[each] * duration for each in sorted(named)}
            if any(cost.values()):
                subject, spent = ledger.subject_of(whose), Counter(ledger.spent(whose))
                spent.update(cost)
                record = state.records.get(subject) or Consumption(state.now)
                take(state, subject, replace(record, since=ledger.since, spent=dict(spent)))
                state.unsaved.records[subject] = None


def _record_run_time(state: State, users: Users, workload: Workload, run: Run) -> None:
    kind = users.class_of(workload)
    took = (run.eviction.time if run.eviction else state.now) - run.time
    times = (*users.run_times(kind), took)[-_KEPT_RUN_TIMES:]
    subject = Subject(Kind.RUN_TIMES, False, users.queue.name, *kind)
    take(state, subject, Consumption(state.now, run_times=times))
    state.unsaved.records[subject] = None


def _set_expiry(state: State, subject: Subject) -> None:
    record, expiry = state.records.get(subject), None
    if subject.kind in (Kind.USER, Kind.RUN_TIMES) and record is not None and not record.held:
        expiry = record.time + _IDLE_HALF_LIVES * state.tree.half_life
        ledger = state.tree.ledgers.get((subject.is_cohort, subject.name))
        if record.run_times or (record.spent and ledger and not ledger.length()):
            expiry = NO_LIMIT + record.time
        elif record.spent and ledger:
            expiry = max(expiry, record.since + (ledger.length() or 0))
    if expiry is not None or subject in state.idle_records:
        state.idle_records.set(subject, "\0".join(map(str, subject)), expiry)


def _set_renewal(state: State, ledger: Ledger) -> None:
    period, length = state.records.get(ledger.subject, NO_RECORD).period, ledger.length()
    if period is not None and length is not None:
        due = ledger.period_at(period) + length
        state.renewals.set(ledger, f"{ledger.subject.is_cohort:d}{ledger.subject.name}", due)


def _pass_time(state: State, queue: QueueState, memory: Memory) -> None:
    assert queue.users is not None
    before, time = memory.as_of, queue.users.own_time()
    if time <= before:
        return
    memory.as_of, scope = time, queue.scope
    scope.version += scope.remembers or scope.has_user_order
    if scope.remembers and time // memory.half_life != before // memory.half_life:
        for each in scope.queues:  # All their scores have halved.
            if each.pending:
                state.touch(each)


def _follow_lead(state: State, queue: QueueState, users: Users) -> None:
    lead = state.records.get(users.subject, NO_RECORD).lead
    if lead != users.lead:
        users.lead = lead
        if (workload := state.workloads.live.get(lead or "")) and (group := workload.group):
            queue.line.remove(workload)
            queue.line.add(workload, workload.id, group.shape)


def _tell(state: State, queue: QueueState, user: str | None) -> None:
    if isinstance(queue.line, UserLine):
        queue.line.note_change(user)
        queue.scope.version += user is None
    state.touch(queue)


def _tell_of_budget(state: State, ledger: Ledger, user: str, was_tight: bool) -> None:
    """The other queues under a cohort's budget hear only of what can concern them."""
    is_tight = was_tight or ledger.is_tight()
    if ledger.subject.is_cohort and (is_tight or ledger.spec.per_user_hours):
        for queue in state.tree.under[ledger]:
            line = queue.line
            if line.groups and isinstance(line, UserLine) and (is_tight or line.has_work_of(user)):
                _tell(state, queue, user)


def _add(held: Counter[str], amounts: Amounts, sign: int) -> None:
    for name, amount in amounts.items():
        held[name] += sign * amount
        if not held[name]:
            del held[name]
