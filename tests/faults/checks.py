"""What must hold after any faults. Decisions and summaries are the topics' values."""

import json
from collections import Counter

from berth.summary.fold import Fold
from berth.wire.codec import decode_decision, encode
from tests.support.auditor import Auditor


def check_decisions(values, submitted):
    """A gapless `seq`, legal lifecycles, quotas kept, and each of `submitted` ended once."""
    auditor, ended = Auditor(nodes=False), Counter()
    for value in values:
        decision = json.loads(value)
        auditor.decision(decision)
        assert decision["type"] != "workload.rejected", f"rejected: {decision}"
        assert decision.get("reason") != "NodeLost", f"a live node was taken for lost: {decision}"
        if decision["type"] == "workload.finished":
            ended[decision["id"]] += 1
    auditor.check_drained()
    wrong = {name: ended[name] for name in ended.keys() | submitted if ended[name] != 1}
    assert not wrong, f"{len(wrong)} did not end exactly once, such as {min(wrong.items())}"
    assert ended.keys() == submitted, "a workload ended that nobody submitted"
    return auditor


def summary_problem(decisions, summaries):
    """How the recorder's latest summaries differ from a fresh fold, each as of its own `seq`."""
    published = {}
    for summary in map(json.loads, summaries):
        if summary["type"] in ("summary.queue", "summary.class"):
            published.setdefault(summary["seq"], []).append(summary)
    fold, seen = Fold(), {}
    for value in decisions:
        fold.add([decode_decision(value)])
        for summary in published.get(fold.seq, ()):
            key = _key(summary)
            seen[key] = summary
            if summary != (expected := _summaries(fold).get(key)):
                return f"the recorder has {summary}, and a recomputation has {expected}"
    for key, final in _summaries(fold).items():
        counted = ("count", "admissions", "outcomes", "totalEvictions", "unfinished")
        if any(seen.get(key, {}).get(name) != final[name] for name in counted):
            return f"the recorder's summary of {key} is behind: {seen.get(key)}"
    return None


def _key(summary):
    return summary["type"], summary.get("queue", summary["class"])


def _summaries(fold):
    whole = fold.summary()
    parts = json.loads(encode([*whole.queues.values(), *whole.classes.values()]))
    return {_key(summary): summary for summary in parts}
