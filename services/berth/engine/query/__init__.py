"""Describes the engine's state to people and to metrics. Looking changes no fact."""

from collections.abc import Iterator

from berth.engine.lifecycle.state import State
from berth.engine.query import explain, round_report, shares, status, workload_status
from berth.engine.query.node_status import node_status
from berth.engine.query.survey import Survey
from berth.model.config import Queue
from berth.model.events import Submission
from berth.model.explanation import Explanation
from berth.model.rounds import RoundReport
from berth.model.shares import Shares
from berth.model.state import Facts
from berth.model.status import NodeStatus, PoolStatus, QueueStatus, WorkloadStatus


class View:
    def __init__(self, state: State) -> None:
        self._state = state
        self._survey: Survey | None = None

    def survey(self) -> Survey:
        """Only of an engine that follows another. From now on, following keeps it up to date."""
        self._survey = self._survey or Survey(self._state)
        return self._survey

    def note_followed(self, facts: Facts) -> None:
        if self._survey:
            self._survey.note(facts)

    def explain(self, workload_id: str, now: int) -> Explanation | None:
        """Why a live or remembered workload is where it is. `now` only words the durations."""
        return explain.explain(self._state, workload_id, now)

    def submission(self, workload_id: str) -> Submission | None:
        """Of a live workload. A task's is its array's. Do not change it."""
        if workload := self._state.workloads.submitted_as(workload_id):
            return workload.submission()
        early = self._state.early_submissions()
        return next((spec for spec in early if spec.id == workload_id), None)

    def tenant_of(self, workload_id: str) -> str | None:
        """The tenant on whose topic requests about a live workload must come."""
        workload = self._state.workloads.submitted_as(workload_id)
        return self._state.tenant_of(workload) if workload else None

    def resolve_queue(self, namespace: str, name: str) -> tuple[str, Queue] | None:
        """The queue that a submission with this name or alias would go to."""
        queue = self._state.tree.resolve(namespace, name)
        return (queue.name, queue.spec) if queue else None

    def workloads(self) -> Iterator[WorkloadStatus]:
        """Queue by queue: the work that holds resources, then the waiting in order.

        An array is listed as its tasks.
        """
        return workload_status.workloads(self._state)

    def nodes(self) -> list[NodeStatus]:
        known = sorted(self._state.fleet.known(), key=lambda node: node.name)
        return [node_status(self._state, node) for node in known]

    def absent_cordons(self) -> list[str]:
        """The names that are cordoned, though no node reports under them."""
        return sorted(name for name, n in self._state.fleet.nodes.items() if not n.is_known())

    def pool(self) -> PoolStatus:
        return status.pool(self._state)

    def queue_names(self) -> list[str]:
        return [name for name, queue in self._state.tree.queues.items() if not queue.is_gone()]

    def queue(self, name: str) -> QueueStatus | None:
        queue = self._state.tree.queues.get(name)
        return None if queue is None or queue.is_gone() else status.queue(self._state, queue)

    def shares(
        self, now: int, queue: str | None = None, user: str | None = None, most_users: int = 20
    ) -> Shares:
        """With `most_users` for each queue. It goes through the record of every user."""
        return shares.shares(self._state, now, queue, user, most_users)

    def take_changed_queues(self) -> list[str]:
        changed, self._state.changed_queues = self._state.changed_queues, {}
        return list(changed)

    def take_round_report(self) -> RoundReport | None:
        """The rounds since the last call as one report, or None if there is nothing to say."""
        return round_report.take(self._state)
