"""What to say of a name that a pool does not have."""

from collections.abc import Iterable

from berth.wire.problems import closest, show_name


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, or nothing."""
    meant = closest(name, known)
    return f"Did you mean {show_name(meant)}?" if meant else ""


def no_config(pool: str, address: str | None) -> str:
    """`address` is the bus's, for those who went there themselves."""
    where = f" at {address}" if address else ""
    check = ", or check --bus and --pool. A shared pool may need BERTH_SERVER" if address else ""
    return (
        f"The pool {pool}{where} has no config in force. Give it one with "
        f"`berth apply FILE` and run `berth scheduler` or `berth up`{check}."
    )
