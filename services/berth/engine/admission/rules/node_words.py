"""What `why` says of a workload that lacks nodes."""

from berth.engine.admission.request import Request
from berth.engine.admission.rules.quota import having
from berth.engine.admission.rules.rule import Words
from berth.engine.fleet.locality import labels_for, unknown_level
from berth.engine.workloads.confinement import avoided
from berth.model.explanation import Explanation, NodeFinding
from berth.model.status import NodeReason
from berth.model.text import counted, first_few
from berth.model.timetext import format_duration
from berth.model.topology import NODE_LEVEL

_FOR_SUBMITTERS = {
    NodeReason.TAINT: "Tolerate the taint {key}, which keeps it off {nodes}.",
    NodeReason.MAINTENANCE: "Submit it with a time limit that ends before the maintenance of "
    "{nodes}: `berth nodes` says when.",
}
_FOR_OPERATORS = {
    NodeReason.LOST: "Bring back {nodes} that stopped reporting.",
    NodeReason.CORDONED: "Reopen {nodes} with `berth cordon --undo`.",
    NodeReason.FAULT: "Mend {nodes} that cannot start work: `berth nodes` says what is wrong.",
    NodeReason.PRESSURE: "Free memory or disk on {nodes} under pressure.",
    NodeReason.RUNS_NO_COMMANDS: "Start an agent that runs commands, with `berth agent --run`.",
    NodeReason.NO_UNIFORMITY_LABEL: "Give the label {key} to {nodes} without it.",
}
_MORE_NODES = "Add nodes that suit it."


def no_topology(request: Request) -> Words:
    settings = request.pool.settings
    if not request.pool.placing:
        answer = "it has a topology, and the pool does not choose nodes"
        return Words(answer, ["Submit it without one."], ["Set settings.placement to Pack."])
    for each in request.shape.sets:
        labels = labels_for(settings, [options[0].flavor for options in each.groups])
        if each.pods.topology and (level := unknown_level(each.pods.topology, labels)):
            return Words(
                f"no flavor that it could have has the topology level {level}",
                [f"Submit it with one of the levels {', '.join([*labels, NODE_LEVEL])}."],
                [f"Add {level} to topologyLevels."],
            )
    return Words("no flavor that it could have has all the levels of its topology")


def no_domain(request: Request, explanation: Explanation) -> Words:
    finding = max(explanation.node_findings, key=lambda finding: finding.fitted)
    label, own = request.shape.uniformity_label, list[str]()
    if (domain := finding.domain) is None or (label and domain.level == label):
        answer = f"its pods fit on the nodes, but not on nodes with one value of {label}"
        own.append(f"Submit it without uniformityLabel: {label}, or with fewer pods.")
        if label is None:
            answer, own = "its pods fit on the nodes, but not as close together as it asks", []
    elif domain.level is None:
        answer = "its pods fit on the nodes, but not in whole slices"
    else:
        answer = f"its pods fit on the nodes, but not in one {domain.level}"
    if domain is not None and domain.path:
        answer += (
            f". The roomiest, {'/'.join(domain.path)}, has room for {domain.room:,} of "
            f"{finding.needed:,} and lacks {finding.needed - domain.room:,}"
        )
    if left := _left_to_prefer(request, explanation):
        answer += f". In {format_duration(left)} it stops waiting for its preferred level"
    return Words(answer + _keeps_off(request), own, _remedies(finding, _FOR_OPERATORS))


def no_node(request: Request, explanation: Explanation) -> Words:
    best = max(explanation.node_findings, key=lambda finding: finding.fitted)
    if not best.total:
        return Words("no node has reported yet", [], ["Start `berth agent` on a machine."])
    reasons = {group.reason for group in best.excluded}
    own, others = _remedies(best, _FOR_SUBMITTERS), _remedies(best, _FOR_OPERATORS)
    if best.fitted:
        answer = f"only {best.fitted} of the {best.needed} pods that it needs have a node"
        if any(pods.one_per_node for pods in request.shape.pod_sets):
            answer += " of their own"
        own.append(f"Submit it with minCount: {best.fitted}.")
    elif NodeReason.INSUFFICIENT in reasons or best.usable:
        answer = "no node has room for its pods now"
    else:
        explanation.preemption, explanation.operator_remedies = None, []
        return _never(request, best, own, others)
    # Some nodes do run commands. One that does not, such as a lab's head, is likely meant not to.
    others = [each for each in others if each != _FOR_OPERATORS[NodeReason.RUNS_NO_COMMANDS]]
    has_quota = not request.queue.catalog.shares_fleet and not having(explanation, "Short")
    answer = "quota allows it, but " * has_quota + answer + _keeps_off(request)
    return Words(answer, own, [*others, _MORE_NODES])


def _never(request: Request, best: NodeFinding, own: list[str], others: list[str]) -> Words:
    reasons = {group.reason for group in best.excluded}
    if reasons - {NodeReason.LOST, NodeReason.CORDONED} == {NodeReason.RUNS_NO_COMMANDS}:
        answer = "it has a command, and the agents of the open nodes do not run commands"
        return Words(answer, own, others)
    if NodeReason.MAINTENANCE in reasons:
        return Words("it could still be running when its nodes go into maintenance", own, others)
    own += [
        f"Ask for less {each.key} in each pod, and for more pods."
        for each in best.excluded
        if each.reason is NodeReason.TOO_SMALL and each.key in request.pool.fleet.capacity
    ]
    answer = "no open node could take its pods, even if it were empty"
    return Words(answer, own, [*others, _MORE_NODES])


def _remedies(finding: NodeFinding, texts: dict[NodeReason, str]) -> list[str]:
    return [
        texts[group.reason].format(key=group.key, nodes=counted(group.nodes, "node"))
        for group in finding.excluded
        if group.reason in texts
    ]


def _keeps_off(request: Request) -> str:
    workload = request.workload
    if not (names := avoided(request.pool.fleet, workload, request.shape)):
        return ""
    if own := [name for name in workload.avoid_nodes if name in names]:
        others = ", and off other nodes that are in doubt" * (len(names) > len(own))
        return f". It keeps off {first_few(own)}, where an attempt failed{others}"
    return f". It keeps off {first_few(sorted(names))}, where work keeps failing"


def _left_to_prefer(request: Request, explanation: Explanation) -> int:
    longest = max(request.workload.preferred_waits(), default=0)
    return max(0, request.workload.since + longest - explanation.time)
