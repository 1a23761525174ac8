"""What a rule of admission is."""

from msgspec import Struct

from berth.engine.admission.request import Request
from berth.engine.support.conditions import ALWAYS, Condition
from berth.engine.workloads.shape import Choice
from berth.engine.workloads.workload import Workload
from berth.model.config import Config
from berth.model.explanation import Explanation
from berth.model.status import WaitReason


class Words(Struct):
    """For `why`: what follows "it is waiting:", and what would help."""

    answer: str
    for_submitters: list[str] = []
    for_operators: list[str] = []


class Blocked(Struct):
    reason: WaitReason
    # What must be true before the rule can let it through. None is any change in its scope: of
    # what runs there, of holds or of nodes. That is always right, and only slower.
    until: Condition | None = None
    # When to ask again, if time alone can change the answer.
    wake_at: int | None = None
    waits_for: Workload | None = None


class Rule:
    """A refusal must hold for every larger request too, and for every later place in line."""

    # The reasons that `explain` has words for.
    reasons: tuple[WaitReason, ...] = ()
    # The attributes of a workload that `check` reads, beside its shape and its place in line.
    # Workloads that differ in any of them are never refused together.
    reads: tuple[str, ...] = ()

    def applies(self, config: Config) -> bool:
        return True

    def check(self, request: Request, choice: Choice) -> Blocked | None:
        """Where there are too many choices to list, it is also asked about parts of them."""
        return None

    def may_refuse(self, request: Request, choice: Choice) -> Condition:
        """For a choice that fits now: what other queues would have to change for it not to.

        Until then the workloads behind it need no look, as it stays the head of its line.
        It is asked only while no room is held, and its answer lapses when some is.
        """
        return ALWAYS

    def explain(self, request: Request, explanation: Explanation) -> Words:
        return Words(f"it is refused as {explanation.reason}")
