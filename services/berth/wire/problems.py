"""What is wrong with a config: where, what was found, and what to do."""

import json
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from berth.model.text import first_few

# Keys and indexes, from the top of a document.
Location = tuple[str | int, ...]

_SHOWN_PROBLEMS = 100
_SHOWN_LENGTH = 80
_SIMPLE_KEY = re.compile(r"[\w./-]+")


class Problem(NamedTuple):
    at: Location
    problem: str
    remedy: str

    def __str__(self) -> str:
        where = f"{format_location(self.at)}: " if self.at else ""
        return f"{where}{self.problem}. {self.remedy}"


def format_location(at: Location) -> str:
    """`queues.vision.quotas[0].nominal`."""
    parts = (f"[{key}]" if isinstance(key, int) else f".{show_name(key)}" for key in at)
    return "".join(parts).removeprefix(".")


def show_name(name: str) -> str:
    """A user's name for a message: on one line, short, and quoted if it is unusual."""
    return name if len(name) <= _SHOWN_LENGTH and _SIMPLE_KEY.fullmatch(name) else quote(name)


def show_names(names: Iterable[str], limit: int = 5) -> str:
    return first_few(map(show_name, names), limit)


def quote(text: str) -> str:
    cut = text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "..."
    return json.dumps(cut, ensure_ascii=False)


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The one of `known` that `word` is probably a slip for."""
    by_folded = {_fold(candidate): candidate for candidate in known}
    matches = get_close_matches(_fold(word), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def _fold(word: str) -> str:
    return word[:_SHOWN_LENGTH].lower().replace("_", "").replace("-", "")


def list_problems(problems: Sequence[object]) -> str:
    """One to a line, and few enough that the text fits any message."""
    lines = [str(problem) for problem in problems[:_SHOWN_PROBLEMS]]
    if len(problems) > _SHOWN_PROBLEMS:
        lines.append(f"There are more problems than these {_SHOWN_PROBLEMS}.")
    return "\n".join(lines)
