"""One line of a listing: a job, or the waiting tasks of an array."""

import grp
import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from berth.model.details import Details
from berth.model.indexes import Indexes, task_id
from berth.model.quantity import Resources
from berth.model.status import WorkloadStatus
from berth.runtime.clock import wall_clock
from berth.slurm import amounts
from berth.slurm.endings import exit_and_signal
from berth.slurm.hostlist import compress
from berth.slurm.ids import is_job_number, shown_id, task_number
from berth.slurm.job.allocation import Identity
from berth.slurm.listing.states import reason_of, state_of

NULL = "(null)"

_KINDS = {"Started": "after", "Finished": "afterany", "NotSucceeded": "afternotok"}


class Job:
    """Without `details`, what only they would tell is unknown. Times are epoch milliseconds."""

    def __init__(self, status: WorkloadStatus, prefix: str) -> None:
        self.status = status
        self.details = Details(id=status.id, submitted_time=status.submitted_time)
        self.state = state_of(status)
        self.reason = reason_of(status, self.state)
        self._prefix = prefix
        self.array_id = (status.array or status.id).removeprefix(prefix)
        self.name = status.name or status.id
        self.user = status.user or "nobody"
        # A job keeps the partition that it asked for as its class.
        has_own = status.class_ != "default" and is_job_number(self.array_id)
        self.partition = status.class_ if has_own else status.queue

    @property
    def id(self) -> str:
        if (task := self.task) is None:
            return self.array_id
        between = "_" if self.array_id.isdecimal() else "-"
        return self.array_id + between + (f"[{task}]" if self.status.indexes else task)

    @property
    def task(self) -> str | None:
        if indexes := self.status.indexes:
            most = self.details.max_running
            return f"{indexes}%{most}" if most else indexes
        return None if self.status.index is None else str(self.status.index)

    @property
    def number(self) -> str:
        index = self.status.index
        if index is None or not is_job_number(self.array_id):
            return self.status.id.removeprefix(self._prefix)
        return task_number(self.array_id, index)

    @property
    def order(self) -> tuple[int, str, bool, int]:
        """By number, and an array's waiting tasks last."""
        return len(self.array_id), self.array_id, bool(self.status.indexes), self.status.index or 0

    @property
    def requests(self) -> Resources:
        """Of one task."""
        tasks = self.status.tasks or 1
        return Resources({name: amount // tasks for name, amount in self.status.requests.pairs})

    @property
    def cpus(self) -> int:
        return amounts.whole(self.requests, "cpu")

    @property
    def nodes(self) -> int:
        return len(self.status.nodes) or self.status.pods // (self.status.tasks or 1) or 1

    @property
    def node_list(self) -> str:
        return compress(self.status.nodes)

    @property
    def first_node(self) -> str | None:
        return next(iter(self.status.nodes), None)

    @property
    def start(self) -> int | None:
        if self.state == "PENDING":
            return None
        if self.status.state in ("admitted", "running"):
            return self.status.since
        return self.details.attempts[-1].admitted_time if self.details.attempts else None

    @property
    def expected_start(self) -> int | None:
        return self.details.not_before_time if self.reason == "BeginTime" else self.start

    @property
    def end(self) -> int | None:
        return self.status.since if self.status.state == "finished" else None

    @property
    def expected_end(self) -> int | None:
        start, limit = self.expected_start, self.limit
        return self.end or (start + round(limit * 1000) if start and limit else None)

    @property
    def eligible(self) -> int | None:
        if self.reason in ("JobHeldUser", "Dependency"):
            return None
        return max(self.status.submitted_time, self.details.not_before_time or 0)

    @property
    def elapsed(self) -> int:
        """In seconds, as the times that are shown differ."""
        return max(0, (self.end or wall_clock()) // 1000 - self.start // 1000) if self.start else 0

    @property
    def limit(self) -> float | None:
        return self.details.max_runtime_seconds

    @property
    def exit_code(self) -> str:
        if self.state == "OUT_OF_MEMORY":
            return "0:125"
        return "{}:{}".format(*exit_and_signal(self.status.exit_code, self.status.message))

    @property
    def restarts(self) -> int:
        return self.status.attempt - (self.state != "PENDING" and self.status.attempt > 0)

    @property
    def dependency(self) -> str:
        if self.reason != "Dependency":
            return NULL
        return ",".join(
            f"{'aftercorr' if each.same_index else _KINDS.get(each.when, 'afterok')}:"
            f"{shown_id(each.id.removeprefix(self._prefix))}(unfulfilled)"
            for each in self.details.after
        )

    @property
    def memory(self) -> str:
        """For each CPU if it was asked for so, and otherwise for each node."""
        per_cpu = self.note("mem-per-cpu", "")[:20]
        per_node = amounts.mebibytes(self.requests) // self.nodes
        return amounts.memory_text(int(per_cpu) if per_cpu.isdecimal() else per_node)

    @property
    def gres(self) -> str | None:
        gpus = 0 if self.note("gpus", "") else amounts.gpus(self.requests) // self.nodes
        text = self.note("gres", f"gpu:{gpus}" if gpus else "")
        return f"gres:{text}" if text else None

    def note(self, name: str, otherwise: str = NULL) -> str:
        return self.details.notes.get(name, otherwise)

    def file(self, stream: str) -> str:
        notes = self.details.notes
        if not (pattern := notes.get(stream) or (stream == "error" and notes.get("output"))):
            return os.devnull if stream == "input" else ""
        identity = Identity(self.number, self.array_id, self.status.index, self.name, self.user)
        name = identity.file(pattern, self.first_node or "%N")
        return os.path.join(self.note("chdir", ""), name)  # noqa: PTH118

    def tasks(self) -> Iterator["Job"]:
        """Each by itself."""
        status = self.status
        if not status.indexes:
            yield self
            return
        one = replace(status, indexes=None, tasks=None, requests=self.requests, pods=self.nodes)
        for index in Indexes(status.indexes):
            task = Job(replace(one, id=task_id(status.id, index), index=index), self._prefix)
            task.details = self.details
            yield task


@cache
def account_of(user: str) -> tuple[int, int] | None:
    """The uid and the gid, if this machine knows the user."""
    with suppress(KeyError, ValueError):
        entry = pwd.getpwnam(user)
        return entry.pw_uid, entry.pw_gid
    return None


def uid_of(user: str) -> str:
    return str(account[0]) if (account := account_of(user)) else user


def group_of(user: str) -> tuple[str, str]:
    """The name and the number."""
    with suppress(KeyError):
        if account := account_of(user):
            return grp.getgrgid(account[1]).gr_name, str(account[1])
    return user, ""


def user_named(text: str) -> str:
    """A name, or a uid."""
    with suppress(KeyError, OverflowError):
        if text.isascii() and text.isdecimal():
            return pwd.getpwuid(int(text)).pw_name
    return text
