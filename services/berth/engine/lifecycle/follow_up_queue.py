"""The work that events have left for later, in the order in which it is due."""

from collections import Counter, OrderedDict

from berth.model.state import FollowUp, Job


class FollowUps:
    """They take turns: one that is not done after its turn goes to the back."""

    def __init__(self) -> None:
        self.due: OrderedDict[int, FollowUp] = OrderedDict()
        # The ids that some dependent has yet to be told of.
        self.untold: Counter[str] = Counter()

    def put(self, place: int, follow_up: FollowUp | None) -> None:
        """None takes it out."""
        if follow_up is not None:
            self.due[place] = follow_up
            if follow_up.job is Job.TELL_DEPENDENTS:
                self.untold[follow_up.id] += 1
        elif (done := self.due.pop(place, None)) and done.job is Job.TELL_DEPENDENTS:
            self.untold[done.id] -= 1
            if not self.untold[done.id]:
                del self.untold[done.id]
