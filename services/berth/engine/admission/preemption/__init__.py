"""Chooses whom to evict so that a workload can start: as few as will do, or nobody."""

from berth.engine.admission.preemption import fair, tiered
from berth.engine.admission.preemption.trial import Trial, Victims

__all__ = ["Trial", "Victims", "find_victims"]


def find_victims(trial: Trial) -> Victims | None:
    search = fair.search if trial.queue.scope.fair else tiered.search
    victims = search(trial)
    if victims is None and trial.clearing is not None and trial.prefer_those_that_free_nodes():
        victims = search(trial)
    return victims
