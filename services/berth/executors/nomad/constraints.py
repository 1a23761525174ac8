"""A pod set's selector, node affinity and `onePerNode` as Nomad's constraints."""

import re
from collections.abc import Iterator

from berth.client.execution.attempt import WorkFailed
from berth.client.values import PodSet
from berth.executors.settings import EXECUTOR_LABEL

_OPERANDS = {"NotIn": "!=", "Gt": ">", "Lt": "<", "Exists": "is_set", "DoesNotExist": "is_not_set"}


def constraints_of(pods: PodSet) -> list[dict[str, str]]:
    if len(pods.node_affinity) > 1:
        raise WorkFailed("Nomad cannot choose among `nodeAffinity` terms: give one term")
    rules = [(key, "In", [value]) for key, value in pods.node_selector.items()]
    for term in pods.node_affinity:
        rules += [(rule["key"], rule["operator"], rule.get("values", [])) for rule in term]
    apart = [{"Operand": "distinct_hosts", "RTarget": "true"}] if pods.one_per_node else []
    return apart + [
        {"LTarget": _target(key), "Operand": operand, "RTarget": value}
        for key, operator, values in rules
        if key != EXECUTOR_LABEL
        for operand, value in _tests(operator, values)
    ]


def _target(key: str) -> str:
    """A label is a client's metadata, unless it names one of Nomad's own properties."""
    return f"${{{key}}}" if key.startswith(("attr.", "node.", "meta.")) else f"${{meta.{key}}}"


def _tests(operator: str, values: list[str]) -> Iterator[tuple[str, str]]:
    # Nomad looks up a value that starts so, and takes an empty one for missing.
    is_plain = all(value and not value.startswith("${") for value in values)
    if operator == "In" and len(values) == 1 and is_plain:
        yield "=", values[0]
    elif operator == "In":
        quoted = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values)
        yield "regexp", f"^(?:{'|'.join(quoted)})$"
    elif operator in ("Exists", "DoesNotExist"):
        yield _OPERANDS[operator], ""
    elif is_plain:
        yield from ((_OPERANDS[operator], value) for value in values)
    else:
        raise WorkFailed("Nomad cannot rule out a value that is empty or starts with ${: drop it")
