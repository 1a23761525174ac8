"""Kueue's levels of topology as Berth's. Both are node labels, but for the last."""

from berth.model.topology import NODE_LEVEL

HOSTNAME = "kubernetes.io/hostname"


def level_of(label: str) -> str:
    return NODE_LEVEL if label == HOSTNAME else label
