"""The id of a Job's workload: `k8s.NAMESPACE.JOB.UID`, and then `-1` and so on after each edit.

The first follows from the Job alone, so a Job can be submitted before anything is written on it.
"""

import re

from berth.executors.kubernetes.objects import Job

_UID_LETTERS = 8
_NAME_LETTERS = 63


class Ids:
    def __init__(self, executor: str, namespace: str | None) -> None:
        self._cluster = "k8s" if executor == "default" else f"k8s-{executor}"
        self._prefix = f"{self._cluster}.{namespace}." if namespace else f"{self._cluster}."

    def is_ours(self, id: str) -> bool:
        return id.startswith(self._prefix)

    def of(self, job: Job) -> str | None:
        """None if an executor of another name has taken it. A copy of a Job starts afresh."""
        cluster, _, rest = job.metadata.annotations.workload.partition(".")
        if not re.fullmatch(re.escape(_own_part(job)) + r"(-[0-9]{1,9})?", rest):
            return f"{self._cluster}.{_own_part(job)}"
        return job.metadata.annotations.workload if cluster == self._cluster else None

    def next_of(self, job: Job) -> str:
        first = f"{self._cluster}.{_own_part(job)}"
        edits = int((self.of(job) or first)[len(first) + 1 :] or 0)
        return f"{first}-{edits + 1}"


def _own_part(job: Job) -> str:
    meta = job.metadata
    return f"{meta.namespace}.{meta.name[:_NAME_LETTERS]}.{meta.uid[:_UID_LETTERS]}"
