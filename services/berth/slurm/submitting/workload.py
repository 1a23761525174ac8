"""The workload that a job becomes."""

import os
import re
import shlex
import socket
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from berth.client.producing.submissions import ArrayRequest, Workload, array_request
from berth.model.channel import PYTHON
from berth.model.errors import BerthError
from berth.model.indexes import Indexes, read_ranges
from berth.model.limits import MAX_NAME_LENGTH, MAX_PAYLOAD_BYTES
from berth.slurm.arguments import Options, variable_for
from berth.slurm.features import queue_spec
from berth.slurm.ids import MAX_ARRAY_SIZE
from berth.slurm.job.allocation import prefixed
from berth.slurm.job.processes import own_umask
from berth.slurm.job.spec import JobSpec, Program
from berth.slurm.pool import Pool
from berth.slurm.submitting import values
from berth.slurm.submitting.dependencies import dependencies
from berth.slurm.submitting.environment import for_a_job
from berth.slurm.submitting.placement import Placement, Rejected
from berth.slurm.submitting.resources import Layout, Resources
from berth.slurm.terminal import SlurmError, warn
from berth.slurm.times import parse_time

_START = f"""\
[ -x "${{{PYTHON}:?Slurm jobs need an agent of Berth 0.2 or later}}" ] ||
    echo "berth: a Slurm job's user must be able to run the agent's Python" >&2
exec "${PYTHON}" -EPm berth.slurm.job"""
# Options that a job finds again in a variable of the same name.
_ECHOED = """
    cpus-per-gpu cpus-per-task distribution gpus gpus-per-node gpus-per-task ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket threads-per-core
"""
_NOTED = "comment constraint cpus-per-task exclude gpus gpus-per-task gres nodelist qos wckey"
_UNEXPANDED = re.compile(r"(~|[^$]*\$)[^/]*/")
_LONGEST_NOTE = 1024
_DEFAULT_NICE = 100


class Task(NamedTuple):
    """What the job is to run."""

    kind: Literal["batch", "srun", "pty"]
    name: str
    script: bytes
    arguments: list[str]
    # For people to read.
    command: str | None
    terminal: tuple[int, int] | None = None


async def workload_for(pool: Pool, placement: Placement, options: Options, task: Task) -> Workload:
    """All but its id. Values are read first, so that a typo costs no trip to the pool."""
    resources = Resources(options)
    array = _array(options["array"]) if "array" in options else None
    begin = values.read(options, "begin", parse_time)
    name = _text(options.get("job-name") or task.name)[:MAX_NAME_LENGTH]
    if options.get("clusters", pool.name) not in (pool.name, "all"):
        raise SlurmError(
            "--clusters is not supported: choose a pool with BERTH_SERVER or BERTH_POOL"
        )
    await placement.choose(options)
    layout = await resources.layout(placement)
    limit: float | None = values.read(options, "time", values.time_limit)
    if limit is None and "signal" in options:  # The job must know its queue's.
        queue = queue_spec(placement.queue, await pool.config())
        limit = (queue.default_runtime_seconds or queue.max_runtime_seconds) if queue else None
    variables = _variables(pool, options, resources, array, placement.partition)
    spec = _spec(pool, options, task, layout, variables, limit)
    payload = {"runnerChannel": True, "slurm": msgspec.to_builtins(spec)}
    payload["notes"] = _notes(options, task, spec, layout)
    if len(msgspec.json.encode(payload)) > MAX_PAYLOAD_BYTES - 1024:
        raise SlurmError(
            "The script and the environment are over 256 KiB, even compressed: keep data in a "
            "file of its own, or choose variables with --export"
        )
    text = options.get("dependency", "")
    return {
        "queue": placement.queue,
        "class_": placement.partition,
        "name": name,
        "nodes": layout.most_nodes,
        "min_count": layout.least_nodes if layout.least_nodes < layout.most_nodes else None,
        "requests": layout.requests,
        "node_affinity": msgspec.to_builtins(placement.terms if all(placement.terms) else ()),
        "priority": _priority(options),
        "priority_class": await _priority_class(pool, options),
        "max_runtime_seconds": limit,
        "max_requeues": None if spec.may_requeue else 0,
        "array": array,
        "after": await dependencies(pool, text, name, is_array=bool(array)),
        "not_before_time": begin,
        "hold": "hold" in options,
        "payload": payload,
        "command": ["/bin/sh", "-c", _START],
    }


def _spec(
    pool: Pool,
    options: Options,
    task: Task,
    layout: Layout,
    variables: dict[str, str],
    limit: float | None,
) -> JobSpec:
    program = Program(task.script, list(map(os.fsencode, task.arguments)), for_a_job(options, pool))
    chdir = os.path.abspath(options.get("chdir", "."))  # noqa: PTH100
    if "chdir" in options:
        program.env[b"PWD"] = os.fsencode(chdir)
        if not Path(chdir).is_dir():
            warn(f"--chdir: {chdir} is no directory here, and the job fails if its node has none")
    spec = JobSpec(
        kind=task.kind,
        secret=os.urandom(16).hex(),
        packed=program.packed(),
        chdir=_path(chdir),
        umask=own_umask(),
        cpus_per_node=layout.requests["cpu"],
        shape=layout.shape,
        variables=variables,
        may_requeue=task.kind == "batch" and "no-requeue" not in options,
        signal=values.read(options, "signal", values.early_signal),
        time_limit=limit,
        terminal=task.terminal,
    )
    spec.appends = bool(values.read(options, "open-mode", values.appends))
    if task.kind == "batch":
        default = "slurm-%A_%a.out" if "array" in options else "slurm-%j.out"
        spec.output = _file("output", options.get("output") or default, chdir)
        spec.error, spec.input = (
            _file(name, options.get(name), chdir) for name in ("error", "input")
        )
    return spec


def _file(option: str, name: str | None, chdir: str) -> str | None:
    """Slurm would fail the job for want of the directory, and Berth would make one named `~`."""
    if not name:
        return None
    if _UNEXPANDED.match(name) and not Path(chdir, name).parent.is_dir():
        raise SlurmError(f"--{option} {name[:60]}: no shell expands ~ or $ here, so write the path")
    return _path(os.devnull if name.lower() == "none" else name)


def _variables(
    pool: Pool,
    options: Options,
    resources: Resources,
    array: ArrayRequest | None,
    partition: str | None,
) -> dict[str, str]:
    found: dict[str, object] = {
        variable_for(name): options[name] for name in _ECHOED.split() if name in options
    }
    for name, amount in resources.memory.items():
        found["MEM_PER_NODE" if name == "mem" else variable_for(name)] = amount
    found |= {"SUBMIT_DIR": os.getcwd(), "SUBMIT_HOST": socket.gethostname()}  # noqa: PTH109
    found |= {"CLUSTER_NAME": pool.name, "JOB_QOS": options.get("qos", "normal")}
    optional = {
        "JOB_PARTITION": partition,
        "JOB_DEPENDENCY": options.get("dependency"),
        "OPEN_MODE": options.get("open-mode", "")[:1].lower(),
        "EXPORT_ENV": options.get("export") if options.get("export") != "ALL" else None,
        "OVERCOMMIT": "overcommit" in options and 1,
    }
    found |= {name: value for name, value in optional.items() if value}
    if array:
        indexes, ranges = Indexes(array["indexes"]), read_ranges(array["indexes"])
        found |= {"ARRAY_TASK_COUNT": len(indexes), "ARRAY_TASK_MIN": min(indexes)}
        found |= {"ARRAY_TASK_MAX": max(indexes), "ARRAY_TASK_STEP": ranges[0].step}
    return {name: _text(value) for name, value in prefixed(found).items()}


def _notes(options: Options, task: Task, spec: JobSpec, layout: Layout) -> dict[str, str]:
    """What `squeue`, `scontrol` and `sacct` show to the job's owner."""
    shape = layout.shape
    found = {name: options.get(name) for name in _NOTED.split()}
    if per_node := options.get("gpus-per-node"):
        found["gres"] = f"gpu:{per_node}"
    found |= {"kind": task.kind, "command": task.command, "chdir": spec.chdir}
    found |= {"output": spec.output, "error": spec.error, "input": spec.input}
    found["tasks"] = str(shape.tasks or (shape.tasks_per_node or 1) * layout.least_nodes)
    found["requeue"] = str(int(spec.may_requeue))
    found["mem-per-cpu"] = spec.variables.get("SLURM_MEM_PER_CPU")
    # The values of --export may be secrets.
    found["line"] = re.sub(r"(--export[= ]).*", r"\1...", shlex.join(sys.argv), flags=re.DOTALL)
    return {name: _text(value)[:_LONGEST_NOTE] for name, value in found.items() if value}


def _array(text: str) -> ArrayRequest:
    try:
        array = array_request(text.strip("[]").removesuffix("%0"))
        if max(each[-1] for each in read_ranges(array["indexes"])) >= MAX_ARRAY_SIZE:
            raise BerthError(f"an index must be below {MAX_ARRAY_SIZE:,}")
    except BerthError as error:
        raise Rejected("Invalid job array specification", f"--array: {error}") from None
    return array


def _priority(options: Options) -> int | None:
    if "nice" in options and "priority" not in options:
        nice = values.read(options, "nice", values.integer) if options["nice"] else _DEFAULT_NICE
        return -nice if nice else None
    return values.read(options, "priority", values.integer)


async def _priority_class(pool: Pool, options: Options) -> str | None:
    """Slurm's own default is `normal`, whether or not the pool has such a class."""
    qos = options.get("qos") or None
    return None if qos == "normal" and qos not in (await pool.config()).priority_classes else qos


def _text(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")


def _path(path: str) -> str:
    if path != _text(path):
        raise SlurmError(f"the path {path!a} is not UTF-8: rename it")
    return path
