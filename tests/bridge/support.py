"""Writing the scheduler's topics by hand, and reading what a node gets."""

from tests.support.pools import write_topics


class Decider:
    def __init__(self, bus):
        self._bus = bus
        self._seq = 0

    def admit(self, id, *nodes, command=None, padding=0):
        pods = {"name": "main", "count": len(nodes), "requests": {"cpu": 1}, "flavors": {}}
        pods |= {"nodeSelector": {}, "tolerations": [], "nodes": dict.fromkeys(nodes, 1)}
        fields = {
            "namespace": "default",
            "name": id,
            "priority": 0,
            "payload": {"command": command, "padding": "x" * padding},
        }
        return self._decide("admitted", id, podSets=[pods], borrowing=False, borrowed={}, **fields)

    def evict(self, id, node):
        fields = {"reason": "Cancelled", "message": "", "deadline": 0}
        return self._decide("evicted", id, nodes={node: 1}, **fields)

    def finish(self, id, node):
        return self._decide("finished", id, nodes={node: 1}, outcome="Succeeded")

    def _decide(self, kind, id, **fields):
        self._seq += 1
        decision = {"type": f"workload.{kind}", "v": 1, "seq": self._seq, "time": 0, "id": id}
        decision |= {"queue": "q", "class": "default", "attempt": 1, **fields}
        holding = None if kind == "finished" else decision
        write_topics(self._bus, decisions=[(id, decision)], admissions=[(id, holding)])
        return decision


def wait_for_list(mosquitto, bus, node, *holdings):
    """As a node that connects now would get it."""
    peer = mosquitto.peer(f"{bus.pool}/nodes/{node}/admissions")
    listed = peer.next(lambda listed: listed["admissions"] == list(holdings))
    assert (listed["type"], listed["v"], listed["node"]) == ("node.admissions", 1, node)
    return listed
