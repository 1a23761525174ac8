"""The Nomad job that a payload asks for, before Berth's grant is put on it.

Nomad reads a field's name in any case of letters, so a field that is not named here could stand for
one that Berth sets. Hence only known fields are passed on.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from berth.client.execution.attempt import WorkFailed
from berth.client.execution.program import admission_variables, program_of
from berth.client.values import Admission
from berth.executors.nomad.grants import Claim

KEY = "nomad"
_QUOTED = str.maketrans({"$": '${"$"}', "%": '${"%"}'})

# By level: the fields that are passed on as they are, and those that Berth reads, sets or ignores.
_JOB = (
    "Datacenters NodePool Affinities Spreads Constraints UI",
    "ID Name Type Namespace Region Priority AllAtOnce Meta TaskGroups Update Migrate Reschedule",
)
_GROUP = (
    "Affinities Spreads Meta Networks Volumes Consul ShutdownDelay Services",
    "Name Count Tasks Constraints EphemeralDisk RestartPolicy ReschedulePolicy Disconnect Update "
    "Migrate",
)
_TASK = (
    "Name Driver Config User Lifecycle Leader Constraints Affinities Meta Artifacts Templates "
    "VolumeMounts Vault Consul Secrets Identity Identities Actions KillSignal KillTimeout "
    "LogConfig ShutdownDelay Services",
    "Env Resources RestartPolicy",
)
_RESOURCES = "", "CPU Cores MemoryMB MemoryMaxMB Devices"


class Task(Struct, rename="pascal"):
    env: dict[str, str] | None = None
    resources: Claim | None = None
    passed_on: dict[str, Any] = {}


class Disk(Struct):
    size: Annotated[int, Meta(ge=0)] | None = msgspec.field(name="SizeMB", default=None)


class Group(Struct, rename="pascal"):
    name: str
    tasks: Annotated[list[Task], Meta(min_length=1)]
    count: int | None = None
    constraints: list[Any] | None = None
    ephemeral_disk: Disk | None = None
    passed_on: dict[str, Any] = {}


class Job(Struct, rename="pascal"):
    task_groups: Annotated[list[Group], Meta(min_length=1)]
    type: Literal["batch"] | None = None
    meta: dict[str, str] | None = None
    passed_on: dict[str, Any] = {}


class _Keys(Struct):
    nomad: Raw | UnsetType = UNSET
    command: Raw | UnsetType = UNSET


def is_for_nomad(payload: Raw) -> bool:
    try:
        return msgspec.json.decode(payload, type=_Keys) != _Keys()
    except msgspec.ValidationError:  # It is no object.
        return False


def given_job(payload: Mapping[str, Any]) -> Job:
    """Read `payload.nomad`: a job in the JSON of Nomad's API, or `{"Job": ...}`."""
    fields, where = payload[KEY], f"payload.{KEY}"
    if isinstance(fields, dict) and "Job" in fields:
        fields, where = fields["Job"], f"{where}.Job"
    try:
        job = msgspec.convert(fields, Job)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise WorkFailed(
            f"`{where}{path.rstrip('`')}` is not valid: {problem}. Give a batch job as "
            "`nomad job run -output` prints it"
        ) from None
    job.passed_on = _passed_on(fields, _JOB, "the job")
    for group, of_group in zip(job.task_groups, fields["TaskGroups"], strict=True):
        where = f"the group {group.name[:60]!r}"
        group.passed_on = _passed_on(of_group, _GROUP, where)
        for task, of_task in zip(group.tasks, of_group["Tasks"], strict=True):
            task.passed_on = _passed_on(of_task, _TASK, f"a task of {where}")
            _passed_on(of_task.get("Resources") or {}, _RESOURCES, f"the resources in {where}")
    return job


def _passed_on(fields: dict[str, Any], known: tuple[str, str], where: str) -> dict[str, Any]:
    passed, taken = (names.split() for names in known)
    for name, value in fields.items():
        if value and name not in passed and name not in taken:
            raise WorkFailed(f"{where} has `{name[:60]}`, which Berth cannot run: take it out")
    # Nomad would add a task for it, with resources of its own.
    services = fields.get("Services")
    for service in services if isinstance(services, list) else ():
        if isinstance(service, dict) and any(
            name.casefold() == "connect" and value is not None for name, value in service.items()
        ):
            raise WorkFailed(f"{where} has a Connect service, which Berth cannot run: take it out")
    return {name: fields[name] for name in passed if fields.get(name) is not None}


def command_job(admission: Admission, driver: str) -> Job:
    """A group for each pod set, which runs `payload.command`."""
    program = program_of(admission.payload)
    if program.output or program.error:
        raise WorkFailed("Nomad keeps a command's output itself: leave out `output` and `error`")
    command, ranks = program.command, ranks_of(admission)
    if "=" in command[0]:  # `env` would take it for a variable.
        command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
    # Not in the task's `Env`, where nothing can keep Nomad from filling in a `${...}`.
    given = [f"{name}={value}" for name, value in program.env.items() if name not in ranks]
    first, last = [*map(_literal, given)], [*map(_literal, command)]
    groups = []
    for number, pods in enumerate(admission.pod_sets):
        facts = [_literal("=".join(pair)) for pair in facts_of(admission, pods.name).items()]
        config = {"command": "/usr/bin/env", "args": ["--", *first, *facts, *last]}
        if program.chdir:
            config["work_dir"] = _literal(program.chdir)
        task = Task(passed_on={"Name": "command", "Driver": driver, "Config": config})
        is_plain = re.fullmatch(r"[A-Za-z0-9_-]{1,63}", pods.name)
        groups.append(Group(pods.name if is_plain else f"pods.{number}", [task]))
    return Job(groups)


def facts_of(admission: Admission, pod_set: str) -> dict[str, str]:
    pods = admission.pod_count
    return admission_variables(admission) | {"BERTH_POD_SET": pod_set, "WORLD_SIZE": str(pods)}


def ranks_of(admission: Admission) -> dict[str, str]:
    """Nomad counts within a group, and cannot add."""
    return {"RANK": "${NOMAD_ALLOC_INDEX}"} if len(admission.pod_sets) == 1 else {}


def _literal(text: str) -> str:
    """A task's config is an HCL template, whose own escapes go wrong on a run of `$` or `%`."""
    if "${" not in text and "%{" not in text:
        return text
    return text.translate(_QUOTED)
