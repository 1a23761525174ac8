"""Kueue's annotations on a Job's pod template, as the `topology` of its pod set."""

import msgspec

from berth.executors.kubernetes.objects import (
    FALSE,
    PREFERRED,
    REQUIRED,
    SLICE_LAYERS,
    SLICE_LEVEL,
    SLICE_SIZE,
    TRUE,
    UNCONSTRAINED,
    Document,
    Job,
    TopologyAnnotations,
)
from berth.importers.kueue_levels import level_of


class _Layer(msgspec.Struct):
    topology: str
    size: int


def read_topology(job: Job, obstacle: str | None) -> Document | None:
    """`obstacle` is why Berth does not choose the nodes. Raises `ValueError`."""
    asked = job.spec.template.metadata.annotations
    if obstacle is not None:
        demands = {REQUIRED: asked.required, SLICE_LEVEL: asked.level, SLICE_LAYERS: asked.layers}
        for key, value in demands.items():
            # One pod is always in one domain.
            if value is not None and job.pods > 1:
                raise ValueError(f"{key} cannot be met, since {obstacle}, or remove the annotation")
        return None
    if asked.unconstrained not in (None, *TRUE, *FALSE):
        raise ValueError(f"{UNCONSTRAINED} must be true or false")
    topology: Document = {
        name: _level(key, label)
        for name, key, label in (
            ("required", REQUIRED, asked.required),
            ("preferred", PREFERRED, asked.preferred),
        )
        if label is not None
    }
    if topology and asked.unconstrained in TRUE:
        raise ValueError(f"{UNCONSTRAINED} contradicts the level that is named: remove one")
    if slices := _slices(asked):
        topology["slices"] = slices
    return topology if topology or asked.unconstrained in TRUE else None


def _slices(asked: TopologyAnnotations) -> list[Document]:
    if asked.layers is not None:
        if asked.level is not None or asked.size is not None:
            raise ValueError(f"{SLICE_LAYERS} replaces {SLICE_LEVEL} and its size: remove those")
        try:
            layers = msgspec.json.decode(asked.layers, type=list[_Layer], strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            example = '[{"topology": "rack", "size": 16}]'
            raise ValueError(f"{SLICE_LAYERS}: {error}. Write it like {example}") from None
        return [
            {"level": _level(SLICE_LAYERS, each.topology), "size": each.size} for each in layers
        ]
    if asked.level is None and asked.size is None:
        return []
    if asked.level is None or asked.size is None:
        raise ValueError(f"{SLICE_LEVEL} and {SLICE_SIZE} go together: give both")
    if not (asked.size.isdecimal() and len(asked.size) < 10):
        raise ValueError(f"{SLICE_SIZE} is {asked.size[:40]!r}: give a number of pods")
    return [{"level": _level(SLICE_LEVEL, asked.level), "size": int(asked.size)}]


def _level(key: str, label: str) -> str:
    if not label:
        raise ValueError(f"{key} names no level: give a node label, such as that of the racks")
    return level_of(label)
