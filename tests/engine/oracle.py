"""The picker that the fast one must agree with: it plans every waiting workload for every pick."""

from berth.engine.admission.planner import plan
from berth.engine.admission.request import Request
from berth.engine.admission.search import Plan
from berth.engine.backfill.holds import SOFT
from berth.engine.scheduling.order import key_of, tokens_ready_at
from berth.engine.workloads.line import in_rank_order, shortest_first
from berth.engine.workloads.shape import Shape
from berth.model.state import Phase


class ExhaustivePicker:
    """It has no groups and no waitlists. `rules` are those that the search cannot do without."""

    def __init__(self, state, rules=()):
        self._state, self._rules, self._deadlines = state, rules, []

    def best(self):
        self._deadlines = []
        queues = self._state.tree.queues.values()
        offers = [offer for queue in queues if queue.active and (offer := self._offer(queue))]
        return self._winner(offers, None)

    def _winner(self, offers, cohort):
        by_child = {}
        for offer in offers:
            queue = offer.request.queue
            child = next(each for each in queue.path() if each.parent is cohort)
            by_child.setdefault(child if queue.scope.fair else queue, []).append(offer)
        finalists = [
            own[0] if child is own[0].request.queue else self._winner(own, child)
            for child, own in by_child.items()
        ]
        return min(finalists, key=lambda offer: key_of(offer, cohort), default=None)

    def _offer(self, queue):
        state = self._state
        for workload in self._in_order(queue):
            shape = Shape(None, workload.submission(), queue.catalog)
            request = Request(state, queue, workload, shape)
            if isinstance(head := plan(request, self._rules), Plan):
                ready = tokens_ready_at(state, queue, sum(head.choice.counts))
                if ready <= state.now:
                    return head
                self._deadlines += [ready, tokens_ready_at(state, queue, 1)]
                return None
            self._deadlines.append(head.wake_at)
        return None

    def _in_order(self, queue):
        line = sorted((w for w in queue.pending if w.phase is Phase.WAITING), key=in_rank_order)
        holds = self._state.holds.of.get(queue)
        is_strict = queue.spec.queueing_strategy == "StrictFIFO"
        if queue.users and (queue.spec.line_order != "Arrival" or is_strict):
            line = self._by_score(queue, line, holds[0] if holds else None, is_strict)
        if is_strict:
            return line[:1]
        if queue.spec.line_order != "Arrival":
            return line
        if holds and self._state.settings.backfill_order == "ShortestFirst":
            behind = line.index(holds[0].workload) + 1
            return line[:behind] + sorted(line[behind:], key=shortest_first)
        return line

    def _by_score(self, queue, line, hold, is_strict):
        users, holder = queue.users, hold.workload if hold and hold.place != SOFT else None
        time = users.own_time() if is_strict else users.memory.as_of

        def is_allowed(workload):
            least = [pods.min_count or pods.count for pods in workload.spec.all_pod_sets()]
            return all(each.is_met() for each in users.allowances(workload, least))

        def place(workload):
            score = -1 if workload is holder else users.score(users.class_of(workload), time)
            return -workload.priority, score, workload.arrival

        return sorted(filter(is_allowed, line) if is_strict else line, key=place)

    def next_deadline(self):
        return min((t for t in self._deadlines if t and t > self._state.now), default=None)

    def note_change(self, scope, queues):
        pass

    def note_picked(self, plan):
        pass

    def is_exact(self):
        return True
