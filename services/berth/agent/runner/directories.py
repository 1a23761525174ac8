"""Making and removing the runner's directories.

When jobs run as their submitters, a user owns a job's `work` and its logs, and nothing else. So
no path that the agent opens leads through anything that a user could replace.
"""

import os
import shutil
import stat
import time
import uuid
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from berth.agent.runner.order import Account
from berth.agent.settings import AgentSettings
from berth.client.execution.ledger import Ledger
from berth.client.output.job_files import JobDirectory, default_directory
from berth.client.output.pod_files import PodFiles
from berth.log import Bus
from berth.model.errors import BerthError
from berth.runtime.logs import Logger

KEPT_DAYS = 14
KEPT_JOBS = 10_000
LEDGER = "ledger.db"

_PRIVATE, _PASSABLE, _READABLE = 0o700, 0o711, 0o755

logger = Logger("runner")


def choose_directory(settings: AgentSettings, bus: Bus) -> Path:
    if settings.work_dir:
        return settings.work_dir
    place = settings.node, bus.pool, None if settings.mqtt else bus.address
    # Whoever names a place for Berth's state wants nothing elsewhere.
    if os.environ.get("XDG_STATE_HOME"):
        return default_directory(*place)
    other = default_directory(*place, shared=not settings.runner.as_submitter)
    if os.access(other / LEDGER, os.W_OK):
        with closing(Ledger(other / LEDGER)) as ledger:
            if any(ending is None for _, ending in ledger.held()):
                raise BerthError(
                    f"this node has unfinished jobs in {other}, from before --run-as was changed, "
                    "which would be started again: go on with that as --work-dir"
                )
    return default_directory(*place, shared=settings.runner.as_submitter)


def open_to_users(root: Path) -> None:
    """Let each user reach their own jobs under `root`, which must be out of their hands."""
    for directory in (*reversed(root.parents), root, root / "jobs"):
        if not directory.exists():
            _make(directory, _READABLE)
        found = directory.lstat()
        is_guarded = found.st_mode & stat.S_ISVTX and directory in root.parents
        if found.st_uid != 0 or (found.st_mode & 0o022 and not is_guarded):
            raise BerthError(
                f"{directory} belongs to another user than root, or others can write to it, so "
                "they could take over the agent's files: give another --work-dir"
            )
    for job in map(JobDirectory, root.glob("jobs/*")):
        with suppress(FileNotFoundError):
            if job.work.lstat().st_uid == 0:  # It ran as root, before --run-as was given.
                job.path.chmod(_PRIVATE)
    (root / "jobs").chmod(_PASSABLE)
    root.chmod(stat.S_IMODE(root.stat().st_mode) | _PASSABLE)
    if closed := [path for path in root.parents if not path.stat().st_mode & stat.S_IXOTH]:
        logger.warning(
            "users cannot reach their jobs' files by name, or read their logs: "
            "give another --work-dir",
            closed=str(closed[-1]),
        )


def prepare(job: JobDirectory, pods: Sequence[PodFiles], account: Account | None) -> None:
    """Make the directories of an attempt whose pods on this node are `pods`."""
    if job.path.exists() and _is_anothers(job, pods[0].attempt, account):
        discard(job)
    if account:
        _make(job.path.parent, _PASSABLE)
        _make(job.path, _READABLE)
        _make(pods[0].log.parent, _READABLE)
        if _make(job.work, _PRIVATE):
            os.chown(job.work, account.uid, account.gid)
    else:
        for directory in (job.path, job.work, pods[0].log.parent):
            directory.mkdir(parents=True, exist_ok=True)


def _is_anothers(job: JobDirectory, attempt: int, account: Account | None) -> bool:
    """An earlier workload had this id, and its checkpoints must not be taken for this one's."""
    with suppress(FileNotFoundError):
        if (owner := job.work.lstat().st_uid) != (account.uid if account else owner):
            return True
        if account is None and owner != job.path.stat().st_uid:
            return True
    return any(pod.attempt >= attempt for pod in job.pods())


def _make(directory: Path, mode: int) -> bool:
    """With this mode, whatever the umask. Returns whether it is new."""
    try:
        directory.mkdir(mode)
    except FileExistsError:
        return False
    directory.chmod(mode)
    return True


def discard(job: JobDirectory) -> None:
    """Take a job out of use at once. Deleting it can be slow, and is left for later."""
    trash = job.path.parents[1] / "trash"
    _make(trash, _PRIVATE)
    job.path.rename(trash / uuid.uuid4().hex)


def empty_trash(root: Path) -> None:
    for path in root.glob("trash/*"):
        with suppress(RecursionError):  # A job can nest directories without end.
            shutil.rmtree(path, ignore_errors=True)


def expired_jobs(root: Path, keep: int = KEPT_JOBS) -> list[JobDirectory]:
    """The jobs that are too old or too many. Those that may still resume are the last to go."""
    jobs = []
    for job in map(JobDirectory, root.glob("jobs/*")):
        with suppress(OSError):
            jobs.append((job.unfinished_mark.exists(), job.path.stat().st_mtime, job))
    jobs.sort(reverse=True)
    oldest = time.time() - KEPT_DAYS * 86_400
    return [job for place, (_, used, job) in enumerate(jobs) if place >= keep or used < oldest]
