"""Chooses whom to evict so that a workload can start: as few as will do, or nobody."""

from berth.engine.preemption import fair, tiered
from berth.engine.preemption.trial import Trial, Victims

__all__ = ["Trial", "Victims", "find_victims"]


def find_victims(trial: Trial) -> Victims | None:
    search = fair.search if trial.queue.arena.fair else tiered.search
    victims = search(trial)
    if victims is None and trial.clearing is not None and trial.prefer_those_that_free_nodes():
        victims = search(trial)
    return victims
