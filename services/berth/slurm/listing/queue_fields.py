"""What `squeue` can show of a job."""

import math

from berth.runtime.clock import wall_clock
from berth.slurm import amounts
from berth.slurm.listing.columns import Field, fixed
from berth.slurm.listing.job import NULL, Job, group_of, uid_of
from berth.slurm.listing.states import CODES
from berth.slurm.times import moment, short_duration

_NONE = "N/A"
_STATE_ORDER = ["COMPLETING", "PENDING", "RUNNING", *CODES]


def _nodes_or_reason(job: Job) -> str:
    has_reason = job.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
    return f"({job.reason})" if has_reason else job.node_list


def _time_left(job: Job) -> float:
    return math.inf if job.limit is None else job.limit - job.elapsed


def _limited(seconds: float | None) -> str:
    return "UNLIMITED" if seconds in (None, math.inf) else short_duration(seconds or 0)


def _state_order(job: Job) -> int:
    return _STATE_ORDER.index(job.state)


def _priority(job: Job) -> int:
    return job.status.priority


def _pending_seconds(job: Job) -> int:
    return ((job.start or job.end or wall_clock()) - job.status.submitted_time) // 1000


def _of_gpus(names: str, header: str, note: str) -> Field[Job]:
    def value(job: Job) -> str:
        return f"gres:gpu:{gpus}" if (gpus := job.note(note, "")) else _NONE

    return Field("", names, header, value)


def _of_note(letter: str, names: str, header: str, note: str, otherwise: str = NULL) -> Field[Job]:
    return Field(letter, names, header, lambda job: job.note(note, otherwise))


# A listing's row has all that these need.
BASIC: list[Field[Job]] = [
    Field("i", "jobarrayid", "JOBID", lambda job: job.id),
    Field("A", "jobid", "JOBID", lambda job: job.number),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda job: job.array_id),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", lambda job: job.task or _NONE),
    Field("j", "name", "NAME", lambda job: job.name),
    Field("u", "username", "USER", lambda job: job.user),
    Field("U", "userid", "UID", lambda job: uid_of(job.user)),
    Field("g", "groupname", "GROUP", lambda job: group_of(job.user)[0]),
    Field("G", "groupid", "GROUP", lambda job: group_of(job.user)[1]),
    Field("P", "partition", "PARTITION", lambda job: job.partition),
    Field("a", "account", "ACCOUNT", lambda job: job.status.queue),
    Field("t", "statecompact", "ST", lambda job: CODES[job.state], _state_order),
    Field("T", "state", "STATE", lambda job: job.state, _state_order),
    Field("r", "reason", "REASON", lambda job: job.reason),
    Field("R", "reasonlist", "NODELIST(REASON)", _nodes_or_reason),
    Field("N", "nodelist", "NODELIST", lambda job: job.node_list),
    Field("B", "batchhost", "EXEC_HOST", lambda job: job.first_node or "n/a"),
    Field("D", "numnodes", "NODES", lambda job: job.nodes),
    Field("C", "numcpus", "CPUS", lambda job: job.cpus),
    Field("c", "mincpus", "MIN_CPUS", lambda job: job.cpus // job.nodes),
    Field(
        "M", "timeused", "TIME", lambda job: short_duration(job.elapsed), lambda job: job.elapsed
    ),
    Field("V", "submittime", "SUBMIT_TIME", lambda job: moment(job.status.submitted_time)),
    Field("p", "priority", "PRIORITY", lambda job: f"{_priority(job) / 2**32:.14f}", _priority),
    Field("Q", "prioritylong", "PRIORITY", _priority, _priority),
    Field("y", "nice", "NICE", lambda job: max(0, -_priority(job))),
    Field("", "restartcnt", "RESTART_COUNT", lambda job: job.restarts),
    Field("", "exit_code", "EXIT_CODE", lambda job: (job.status.exit_code or 0) << 8),
    Field(
        "",
        "tres tres-alloc",
        "TRES_ALLOC",
        lambda job: amounts.tres_text(amounts.tres(job.requests, job.nodes)),
    ),
    fixed("d", "mintmpdisk", "MIN_TMP_DISK", "0"),
    fixed("h", "oversubscribe", "OVER_SUBSCRIBE", "OK"),
    fixed("H", "sockets", "SOCKETS_PER_NODE", "*"),
    fixed("I", "cores", "CORES_PER_SOCKET", "*"),
    fixed("J", "threads", "THREADS_PER_CORE", "*"),
    fixed("O", "contiguous", "CONTIGUOUS", "0"),
    fixed("v", "reservation", "RESERVATION", NULL),
    fixed("W", "licenses", "LICENSES", NULL),
    fixed("X", "corespec", "CORE_SPEC", _NONE),
    fixed("Y", "schednodes", "SCHEDNODES", NULL),
    fixed("", "deadline", "DEADLINE", _NONE),
    fixed("", "admin_comment", "ADMIN_COMMENT", NULL),
    fixed("z", "sct", "S:C:T", "*:*:*"),
]
DETAILED: list[Field[Job]] = [
    Field(
        "l",
        "timelimit",
        "TIME_LIMIT",
        lambda job: _limited(job.limit),
        lambda job: job.limit or math.inf,
    ),
    Field("L", "timeleft", "TIME_LEFT", lambda job: _limited(_time_left(job)), _time_left),
    Field("S", "starttime", "START_TIME", lambda job: moment(job.expected_start, _NONE)),
    Field("e", "endtime", "END_TIME", lambda job: moment(job.expected_end, _NONE)),
    Field("", "eligibletime", "ELIGIBLE_TIME", lambda job: moment(job.eligible, _NONE)),
    Field("E", "dependency", "DEPENDENCY", lambda job: job.dependency),
    Field(
        "m",
        "minmemory",
        "MIN_MEMORY",
        lambda job: job.memory,
        lambda job: amounts.mebibytes(job.requests),
    ),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda job: job.gres or _NONE),
    Field("", "stdout", "STDOUT", lambda job: job.file("output")),
    Field("", "stderr", "STDERR", lambda job: job.file("error")),
    Field("", "stdin", "STDIN", lambda job: job.file("input")),
    Field("", "pendingtime", "PENDING_TIME", _pending_seconds),
    Field("", "batchflag", "BATCH_FLAG", lambda job: int(job.note("kind", "batch") == "batch")),
    _of_gpus("tres-per-job", "TRES_PER_JOB", "gpus"),
    _of_gpus("tres-per-task", "TRES_PER_TASK", "gpus-per-task"),
    _of_note("f", "feature", "FEATURES", "constraint"),
    _of_note("k", "comment", "COMMENT", "comment"),
    _of_note("n", "reqnodes", "REQ_NODES", "nodelist", ""),
    _of_note("x", "excnodes", "EXC_NODES", "exclude", ""),
    _of_note("o", "command", "COMMAND", "command"),
    _of_note("q", "qos", "QOS", "qos", "normal"),
    _of_note("w", "wckey", "WCKEY", "wckey"),
    _of_note("Z", "workdir", "WORK_DIR", "chdir"),
    _of_note("", "numtasks", "TASKS", "tasks", _NONE),
    _of_note("", "cpus-per-task", "CPUS_PER_TASK", "cpus-per-task", "1"),
    _of_note("", "requeue", "REQUEUE", "requeue", "1"),
]
