"""The part of a payload that tells an agent what to run."""

from typing import Annotated

import msgspec

from berth.client.execution.attempt import WorkFailed
from berth.client.values import Admission
from berth.model.indexes import ARRAY_INDEX

_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*\Z")]
_Path = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]+\Z", max_length=4096)]
_VariableName = Annotated[str, msgspec.Meta(pattern=r"^[^=\x00]+\Z")]


class Program(msgspec.Struct):
    command: Annotated[list[_Text], msgspec.Meta(min_length=1)]
    env: dict[_VariableName, _Text] = {}
    chdir: _Text | None = None
    # Patterns of file names. Without `error`, standard error goes where standard output does.
    output: _Path | None = None
    error: _Path | None = None
    # Standard input is then a socket, with the lines of `berth.model.channel`.
    runner_channel: bool = msgspec.field(name="runnerChannel", default=False)


def program_of(payload: object) -> Program:
    if not isinstance(payload, dict) or "command" not in payload:
        raise WorkFailed("there is nothing to run: the workload has no `payload.command`")
    try:
        return msgspec.convert(payload, Program)
    except msgspec.ValidationError as error:
        where = str(error).partition(" - at ")[2].rpartition("`$")[2].rstrip("`")
        raise WorkFailed(
            f"`payload{where}` is not valid: `command` is a list of strings, such as "
            '["python", "train.py"], `env` maps names to strings, and `chdir`, `output` and '
            "`error` are paths"
        ) from None


def admission_variables(admission: Admission) -> dict[str, str]:
    """What tells a command which attempt it is, wherever it runs."""
    found = {"BERTH_ID": admission.id, "BERTH_ATTEMPT": str(admission.attempt)}
    return found if admission.index is None else found | {ARRAY_INDEX: str(admission.index)}
