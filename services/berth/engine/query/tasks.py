"""Picks tasks from an array by their positions, since most of them are no objects."""

from string import digits

from berth.engine.workloads.array import Array


def containing(array: Array, stem: str, text: str, positions: list[int]) -> list[int]:
    """Those whose id contains `text`, if it is `stem` and then their index."""
    if text in stem:
        return positions
    before = text.rstrip(digits)
    if before == text or not stem.endswith(before):
        return []
    if before:
        return _with_index_from(array, text.removeprefix(before), positions)
    indexes = list(array.indexes)
    return [position for position in positions if text in str(indexes[position])]


def starting_with(array: Array, prefix: str, positions: list[int]) -> list[int]:
    stem = f"{array.head.id}-"
    if stem.startswith(prefix):
        return positions
    if prefix.startswith(stem):
        return _with_index_from(array, prefix.removeprefix(stem), positions)
    return []


def _with_index_from(array: Array, start: str, positions: list[int]) -> list[int]:
    indexes = list(array.indexes)
    return [position for position in positions if str(indexes[position]).startswith(start)]
