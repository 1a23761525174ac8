"""The rules of admission, in the order in which they are asked."""

from berth.engine.admission.rules import holds, limits, nodes, quota
from berth.engine.admission.rules.rule import Blocked, Rule, Words

__all__ = ["RULES", "Blocked", "Rule", "Words"]

RULES: tuple[Rule, ...] = (
    *limits.RULES,
    quota.Quota(),
    holds.HeldQuota(),
    nodes.Nodes(),
    holds.HeldNodes(),
)
