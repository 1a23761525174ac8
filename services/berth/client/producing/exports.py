"""The variables that a submitter hands to a command."""

import os
from collections.abc import Iterable, Mapping

from berth.model.indexes import ARRAY_INDEX
from berth.model.secrets import SECRET_VARIABLES

# What a job was given for itself, and must not hand to one that it submits.
_OF_ONE_JOB = (ARRAY_INDEX, "MASTER_ADDR", "MASTER_PORT", "OMP_NUM_THREADS", "PET_")


def variables(texts: Iterable[str]) -> dict[str, str]:
    """Read `NAME=VALUE`, or `NAME` for the value that it has here."""
    found = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not name:
            raise ValueError("a variable has no name: write it like SEED=1")
        if not equals and name not in os.environ:
            raise ValueError(f"{name[:40]} is not set here: write it like {name[:40]}=VALUE")
        found[name] = value if equals else os.environ[name]
    return found


def exported(text: str) -> dict[str, str]:
    """Read `ALL`, `NONE`, or a list such as `ALL,SEED=1` or `PATH,SEED=1`, as `sbatch` does."""
    items = [item.lstrip() for item in text.split(",") if item.strip()]
    words = [item.strip().upper() for item in items]
    if "NONE" in words and len(words) > 1:
        raise ValueError("NONE cannot go with anything else")
    named = [item for item, word in zip(items, words, strict=True) if word not in ("ALL", "NONE")]
    # As for Slurm, a name that is not set here is passed over.
    given = variables(item for item in named if "=" in item or item in os.environ)
    return (_shareable(os.environ) if "ALL" in words else {}) | given


def _shareable(environment: Mapping[str, str]) -> dict[str, str]:
    private = _OF_ONE_JOB if "BERTH_ATTEMPT" in environment else ()
    return {
        name: value
        for name, value in sorted(environment.items())  # So that a repeat has the same content.
        if name and name not in SECRET_VARIABLES and not name.startswith(private)
        if _is_text(name + value)
    }


def _is_text(text: str) -> bool:
    """JSON cannot carry bytes that are not UTF-8."""
    return text == text.encode(errors="replace").decode()
