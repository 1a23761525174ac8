"""The facts that the engine stores. All else it works out from them.

These are a stored format, written as arrays: add fields only at the end, and with a default.
"""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from berth.model.config import Config, Queue
from berth.model.constraints import Taint
from berth.model.decisions import CancelReason, Outcome, PodsByNode, TaskCounts
from berth.model.events import Adopted, Event, Submitted
from berth.model.explanation import Eviction, Usage
from berth.model.quantity import NO_RESOURCES, Resources


class Stored(Struct, array_like=True, omit_defaults=True, eq=False):
    pass


class Phase(IntEnum):
    WAITING = 0
    BACKOFF = 1
    # Its room is decided and kept, but evicted work has yet to let go of it.
    CLAIMING = 2
    ADMITTED = 3
    EVICTING = 4
    FINISHED = 5
    # It has yet to be let in. This is never stored.
    NEW = 6
    # It is not in line: it waits for a dependency, a gate or a time, or for its turn in its array.
    INELIGIBLE = 7
    # It stands for an array, and never runs itself.
    ARRAY = 8

    def __init__(self, number: int) -> None:
        # An attribute, as a property of an enum is slow. Never compare phases by their numbers.
        self.holds_resources = self.name in ("ADMITTED", "EVICTING")
        # It is eligible, and waits.
        self.is_pending = self.name in ("WAITING", "BACKOFF", "CLAIMING")


class Grant(Stored, gc=False):
    """What one pod set was given."""

    count: int
    flavors: dict[str, str]
    nodes: PodsByNode | None = None
    devices: dict[str, list[list[int]]] | None = None


class Run(Stored, gc=False):
    """The present attempt, from its claim or admission to its release."""

    grants: tuple[Grant, ...]
    time: int
    order: int
    started: int | None = None
    victims: tuple[str, ...] = ()
    # The nodes that have reported its end, if it ends node by node.
    reported: set[str] | None = None
    eviction: Eviction | None = None
    deadline: int | None = None
    # What its release will mean, once that is settled. None is a requeue.
    outcome: Outcome | None = None
    may_retry: bool = False
    backs_off: bool = False
    exit_code: int | None = None
    message: str | None = None
    # Whether any of its pods were reported as stopped or failed.
    cut_short: bool = False
    # Why it failed, and what its pods have reported that they used.
    reason: str | None = None
    usage: Usage | None = None
    # Of its admission.
    seq: int | None = None
    # The lease that its admission named, and when that was last renewed.
    lease: int | None = None
    renewed: int | None = None
    cancelled_by: str | None = None
    # The node in whose streak its failure counts.
    failed_on: str | None = None


class PastAttempt(Stored, gc=False):
    attempt: int
    admitted: int
    started: int | None
    released: int
    eviction: Eviction | None = None
    failed: bool = False
    usage: Usage | None = None
    failed_on: str | None = None


class Cancellation(Stored, gc=False):
    """A user's has no reason."""

    reason: CancelReason | None = None
    message: str | None = None
    by: str | None = None
    user: str | None = None


class Tasks(Stored):
    """What is stored of an array. Only the tasks that have been woken are stored as workloads."""

    # A byte for each task, compressed.
    states: bytes = b""
    # Since when nothing but room has held its next task back. None while something else does.
    since: int | None = None
    # The position from which its tasks have yet to be announced, cancelled or given its priority.
    swept: int = 0
    has_new_priority: bool = False
    cancellation: Cancellation | None = None
    # By gate of the array, the tasks for which it was lifted alone.
    lifted: dict[str, list[str]] = {}


class Waits(Stored):
    """What keeps a workload, or all of an array, from being eligible."""

    # Among those that await one id, the lowest hears of it first.
    order: int = 0
    # A bit for each entry of `after` that is not met yet.
    unmet: int = 0
    # Since when it has awaited an id that may be unknown.
    unknown_since: int | None = None
    not_before: int | None = None
    # For each gate, whether it is an operator's.
    gates: dict[str, bool] = {}
    tasks: Tasks | None = None


class Progress(Stored):
    """All that changes about a workload after its submission."""

    id: str
    queue_name: str
    arrival: int
    priority: int
    submitted: int
    # When its present wait began.
    since: int
    priority_class: str | None = None
    runtime_limit: int | None = None
    phase: Phase = Phase.WAITING
    attempt: int = 0
    run: Run | None = None
    requeues: int = 0
    retries: int = 0
    backoff_until: int = 0
    # The pool's `epoch` when it last chose victims.
    preempted_at: int = -1
    avoid_nodes: tuple[str, ...] = ()
    past: tuple[PastAttempt, ...] = ()
    # Of its submission as it was sent, if its queue's defaults have changed that since.
    digest: int | None = None
    waits: Waits | None = None
    # In line: the longest time that it was to wait for better nodes, and has.
    waited: int = 0


class Ending(Stored, gc=False):
    """What is remembered of a finished workload."""

    id: str
    time: int
    outcome: Outcome
    queue: str
    class_: str
    priority: int
    submitted: int
    past: tuple[PastAttempt, ...]
    exit_code: int | None = None
    message: str | None = None
    digest: int | None = None
    cancellation: Cancellation | None = None
    # Of an array.
    indexes: str | None = None
    counts: TaskCounts | None = None
    all_started: bool = False


class Job(IntEnum):
    """What a follow-up has to do."""

    TELL_DEPENDENTS = 0
    SWEEP_ARRAY = 1
    SEEK_CYCLE = 2
    TELL_COUNTERPARTS = 3


class FollowUp(Stored, gc=False):
    """Work that an event has left, as it may be too much for one step."""

    job: Job
    id: str
    # It concerns only those that came before this place in the order.
    before: int
    # For dependents: which condition is settled, how, and the indexes if `id` is an array's.
    when: str = ""
    is_met: bool = False
    indexes: str | None = None
    # For counterparts: the task's byte in its array, and the `order` of the last array told.
    task_state: int = 0
    told: int = 0


class Maintenance(Stored, gc=False):
    start: int
    end: int | None
    reason: str | None = None
    has_begun: bool = False


class EarlyGates(Stored, gc=False):
    """Holds and releases that overtook their submission."""

    time: int
    # For each gate, whether it was held or released.
    held: dict[str, bool]


class Streak(Stored):
    """The workloads that have failed on a node since one last succeeded there."""

    since: int
    last: int
    count: int = 0
    # By owner, those that were part of a line of work, and have not failed elsewhere too.
    in_a_row: dict[str, int] = {}
    # How many have succeeded elsewhere.
    proofs: int = 0
    # For the owners of those that had no retry: whether other work of theirs has succeeded since.
    owners: dict[str, bool] = {}
    # Until when the node rests or is closed, and how often it has.
    until: int | None = None
    is_closed: bool = False
    rests: int = 0
    closings: int = 0


class NodeFacts(Stored):
    name: str
    # False for a node that has been cordoned or has adopted work, but has not been heard from.
    seen: bool = False
    capacity: Resources = NO_RESOURCES
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    static: bool = False
    boot_id: str | None = None
    address: str | None = None
    cordoned: bool = False
    drain: bool = False
    lost_since: int | None = None
    # It fell silent together with most of the fleet, so it is closed but keeps its work.
    silent: bool = False
    # What it is short of, since when without a break, and since when it has had enough again.
    pressure: str | None = None
    short_since: int | None = None
    relieved_since: int | None = None
    pressure_victim: str | None = None
    runs_commands: bool = True
    version: str | None = None
    # Why it cannot start anything.
    fault: str | None = None
    cordon_reason: str | None = None
    maintenance: Maintenance | None = None
    device_groups: dict[str, tuple[tuple[int, ...], ...]] = {}
    faulty_devices: dict[str, tuple[int, ...]] = {}
    streak: Streak | None = None


class Bucket(Stored, gc=False):
    """A token bucket's level, in billionths of a pod, at `time`."""

    level: int
    time: int


class Kind(IntEnum):
    """What a record of consumption is about."""

    USE = 0
    LOAN = 1
    USER = 2
    RUN_TIMES = 3


class Subject(NamedTuple):
    kind: Kind
    # Whether `name` is a cohort's, and not a queue's.
    is_cohort: bool
    name: str
    user: str = ""
    limit: int = 0


class Consumption(Stored):
    time: int
    # By resource: the sum of `quota/decay.py` at that time, and what has been held since.
    decayed: dict[str, int] = {}
    held: dict[str, int] = {}
    # Of a budget: when its period began by the clock and as elapsed time, and what has been spent.
    period: int | None = None
    since: int = 0
    spent: dict[str, int] = {}
    run_times: tuple[int, ...] = ()
    # Of a queue whose line goes by use: the workload that room is held for.
    lead: str | None = None


class Counters(Stored, gc=False):
    now: int = 0
    seq: int = 0
    revision: int = 0
    # Numbers both arrivals and admissions.
    order: int = 0
    # Counts submissions, endings and changes of policy: what makes a preemption worth repeating.
    epoch: int = 0
    resumed: int = 0
    remembered: int = 0
    bucket: Bucket | None = None
    # Stored times count elapsed time only. The clock reads this much more.
    clock_offset: int = 0
    # How many picks may be made before the follow-ups have their next turn.
    picks_left: int = 0


class Cuts(Struct, omit_defaults=True, rename="camel"):
    """Where a step spared itself work. That depends on its caches, so a replay must be told."""

    # After how many timers, claims and picks it stopped, if it left some for the next step.
    after: int | None = None
    # The workloads that it picked, if it had put off any search. "" is a turn of follow-ups.
    picks: list[str] | None = None


class Facts(Struct, omit_defaults=True, rename="camel"):
    """A part of a snapshot, or the changes since the previous `Facts`. None deletes."""

    counters: Counters
    config: Config | None = None
    # Beside `config`: queues that it lacks but that still had workloads.
    retired_queues: dict[str, Queue] = {}
    before_config: list[Event] = []
    endings: list[Ending] = []
    submissions: list[Submitted | Adopted] = []
    progress: list[Progress] = []
    nodes: dict[str, NodeFacts | None] = {}
    # In snapshots only, so that a heartbeat costs nothing and a replay can still start from one:
    # when each node was last heard, and since when its heartbeats leave out an (id, attempt).
    heard: dict[str, int] = {}
    missing: list[tuple[str, str, int, int]] = []
    buckets: dict[str, Bucket | None] = {}
    # (tenant, id, time) of cancellations that overtook their submission.
    early_cancels: list[tuple[str | None, str, int | None]] = []
    # (tenant, whether an operator asked, id, gates)
    early_gates: list[tuple[str | None, bool, str, EarlyGates | None]] = []
    # By their place in the order.
    follow_ups: dict[int, FollowUp | None] = {}
    # By id, the `unmet` and `since` of paired tasks that are asleep. One may have been awake.
    sleepers: dict[str, tuple[int, int]] = {}
    records: list[tuple[Subject, Consumption | None]] = []
