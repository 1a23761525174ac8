"""What `sacct` can show of a job, and of its script as the step `batch`."""

import math
from collections.abc import Callable
from typing import NamedTuple

from berth.model.quantity import Resources
from berth.slurm import amounts
from berth.slurm.listing.job import Job, group_of, uid_of
from berth.slurm.times import long_duration, moment


class Record(NamedTuple):
    job: Job
    is_step: bool
    cluster: str
    # Of memory, such as "G".
    unit: str | None

    @property
    def nodes(self) -> int:
        return 1 if self.is_step else self.job.nodes

    @property
    def requests(self) -> Resources:
        pairs = self.job.requests.pairs
        return Resources({name: amount * self.nodes // self.job.nodes for name, amount in pairs})

    @property
    def cpus(self) -> int:
        return amounts.whole(self.requests, "cpu")


class Field(NamedTuple):
    name: str
    # Below 0 for the left.
    width: int
    value: Callable[[Record], object]
    # For finished work it takes a look at the admission.
    needs_admission: bool = False


def _state(record: Record) -> str:
    job = record.job
    if job.state == "COMPLETING":
        return "RUNNING"
    if record.is_step:
        is_stopped = job.state not in ("RUNNING", "COMPLETED", "FAILED", "OUT_OF_MEMORY")
        is_killed = job.state == "FAILED" and job.exit_code.startswith("0:")
        return "CANCELLED" if is_stopped or is_killed else job.state
    by = job.details.cancelled_by if job.state == "CANCELLED" else None
    return f"CANCELLED by {uid_of(by)}" if by else job.state


def _exit_code(record: Record) -> str:
    code = record.job.exit_code
    return "0:15" if record.is_step and code == "0:0" and _state(record) == "CANCELLED" else code


def _tres(record: Record) -> str:
    found = amounts.tres(record.requests, record.nodes, record.unit)
    if record.is_step:
        found.pop("billing", None)
    return amounts.tres_text(dict(sorted(found.items())))


def _node_list(record: Record) -> str:
    return (record.job.first_node if record.is_step else record.job.node_list) or "None assigned"


def _cpu_time(record: Record) -> str:
    usage = record.job.details.usage
    seconds = (usage.cpu_seconds or 0) if usage else 0
    text = long_duration(seconds)
    return f"{text[3:]}.{int(seconds * 1000) % 1000:03}" if 0 < seconds < 3600 else text


def _peak(record: Record) -> str:
    usage = record.job.details.usage
    if not (record.is_step and usage and usage.peak_memory_bytes):
        return ""
    return amounts.memory_text((usage.peak_memory_bytes >> 10) / 1024, record.unit or "K")


def _waited(job: Job) -> str:
    eligible = job.eligible
    return long_duration(((job.start or eligible) - eligible) / 1000 if eligible else 0)


def _of_job(
    name: str, width: int, value: Callable[[Job], object], admission: bool = False
) -> Field:
    """A step has none of its own."""
    return Field(name, width, lambda record: "" if record.is_step else value(record.job), admission)


def _of_note(name: str, width: int, note: str, otherwise: str = "") -> Field:
    return _of_job(name, width, lambda job: job.note(note, otherwise), True)


# Berth does not measure these.
_EMPTY = """
    AdminComment:15 AssocID:7 AveCPU:10 AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14 AvePages:10
    AveRSS:10 AveVMSize:10 ConsumedEnergy:14 ConsumedEnergyRaw:17 Flags:19 Layout:9 MaxDiskRead:12
    MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16
    MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSSNode:10 MaxRSSTask:10 MaxVMSize:10
    MaxVMSizeNode:14 MaxVMSizeTask:14 MinCPU:10 MinCPUNode:10 MinCPUTask:10 Reservation:20
    ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13 SystemComment:15 SystemCPU:10 UserCPU:10
    TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18
    TRESUsageInMin:14 TRESUsageInMinNode:18 TRESUsageInMinTask:18 TRESUsageInTot:14
    TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19
    TRESUsageOutTot:15
"""

FIELDS = sorted(
    [
        Field("JobID", -12, lambda r: r.job.id + ".batch" * r.is_step),
        Field("JobIDRaw", -12, lambda r: r.job.number + ".batch" * r.is_step),
        Field("JobName", 10, lambda r: "batch" if r.is_step else r.job.name),
        Field("Account", 10, lambda r: r.job.status.queue),
        Field("Cluster", 10, lambda r: r.cluster),
        Field("State", 10, _state),
        Field("ExitCode", 8, _exit_code),
        Field("AllocCPUS", 10, lambda r: r.cpus),
        Field("NCPUS", 10, lambda r: r.cpus),
        Field("ReqCPUS", 8, lambda r: r.cpus),
        Field("AllocNodes", 10, lambda r: r.nodes if r.job.start else 0),
        Field("NNodes", 8, lambda r: r.nodes),
        Field("ReqNodes", 8, lambda r: r.nodes),
        Field("NTasks", 8, lambda r: 1 if r.is_step else ""),
        Field("NodeList", 15, _node_list),
        Field("AllocTRES", 10, lambda r: _tres(r) if r.job.start else ""),
        Field("ReqTRES", 10, lambda r: "" if r.is_step else _tres(r)),
        Field(
            "ReqMem",
            10,
            lambda r: (
                "" if r.is_step else amounts.memory_text(amounts.mebibytes(r.requests), r.unit)
            ),
        ),
        Field("MaxRSS", 10, _peak),
        Field("TotalCPU", 10, _cpu_time),
        Field("CPUTime", 10, lambda r: long_duration(r.cpus * r.job.elapsed)),
        Field("CPUTimeRAW", 10, lambda r: r.cpus * r.job.elapsed),
        Field("Elapsed", 10, lambda r: long_duration(r.job.elapsed)),
        Field("ElapsedRaw", 10, lambda r: r.job.elapsed),
        Field("Suspended", 10, lambda _: long_duration(0)),
        Field(
            "Submit",
            19,
            lambda r: moment(r.job.start if r.is_step else r.job.status.submitted_time),
        ),
        Field("Eligible", 19, lambda r: moment(r.job.start if r.is_step else r.job.eligible), True),
        Field("Start", 19, lambda r: moment(r.job.start, "None" if r.job.end else "Unknown")),
        Field("End", 19, lambda r: moment(r.job.end)),
        _of_job("Reserved", 10, _waited),
        _of_job("Planned", 10, _waited),
        _of_job("Partition", 10, lambda job: job.partition),
        _of_job("User", 9, lambda job: job.user),
        _of_job("UID", 6, lambda job: uid_of(job.user)),
        _of_job("Group", 9, lambda job: group_of(job.user)[0]),
        _of_job("GID", 6, lambda job: group_of(job.user)[1]),
        _of_job("Priority", 10, lambda job: job.status.priority),
        _of_job("Reason", 22, lambda job: job.reason if job.state == "PENDING" else "None"),
        _of_job("DerivedExitCode", 15, lambda _: "0:0"),
        _of_job("Restarts", 8, lambda job: job.restarts),
        _of_job(
            "Timelimit",
            10,
            lambda job: long_duration(job.limit) if job.limit else "UNLIMITED",
            True,
        ),
        _of_job(
            "TimelimitRaw",
            10,
            lambda job: math.ceil(job.limit / 60) if job.limit else "UNLIMITED",
            True,
        ),
        _of_job("StdOut", 20, lambda job: job.file("output"), True),
        _of_job("StdErr", 20, lambda job: job.file("error"), True),
        _of_note("Comment", 14, "comment"),
        _of_note("Constraints", 19, "constraint"),
        _of_note("QOS", 10, "qos", "normal"),
        _of_note("SubmitLine", 20, "line"),
        _of_note("WCKey", 10, "wckey"),
        _of_note("WorkDir", 20, "chdir"),
        *(
            Field(name, int(width), lambda _: "")
            for name, width in (w.split(":") for w in _EMPTY.split())
        ),
    ],
    key=lambda field: field.name.lower(),
)
