"""What a node on MQTT should be running."""

from berth.model.decisions import Admitted, Evicted, Output


class NodeAdmissions(Output, tag="node.admissions"):
    """The latest decision about each workload that holds resources on the node, oldest first.

    It replaces the previous list whole. `time` is when the bridge wrote it, and `connectedTime`
    when the bridge last connected: if that changes, the broker may have lost reports.
    """

    node: str
    time: int
    connected_time: int
    admissions: list[Admitted | Evicted]


class NodeAdmissionsIndex(Output, tag="node.admissions.index"):
    """It stands in for a `node.admissions` that is larger than the broker takes.

    `parts` names retained messages below this one's topic, each with the first 16 hex digits of its
    SHA-256. Joined in this order, they are the admissions as JSON Lines.
    """

    node: str
    time: int
    connected_time: int
    parts: dict[str, str]
