"""Usage: srun [OPTIONS] COMMAND [ARGUMENTS]

In a job, start tasks on its nodes. Outside, submit a job that does so, and show its output.

  -N NODES  -n TASKS  -c CPUS_PER_TASK  --ntasks-per-node N  -w NODES  -x NODES  -r N
  --gres gpu:N  -G N  --gpus-per-node N  --gpus-per-task N  -m block|cyclic
  --exact  --overlap  -O  -K  -t TIME  --multi-prog
  -l  -u  -o FILE  -e FILE  -i FILE|none|RANK  -D DIR  --export LIST  --pty

Outside a job it also takes the options of sbatch that choose resources and a partition.
"""

import asyncio
import os
import resource
import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from berth.client.producing.node_range import node_range
from berth.model.charsets import decode_text
from berth.model.indexes import read_ranges
from berth.slurm.arguments import Options, parse, tells_of_itself
from berth.slurm.job import frames
from berth.slurm.job.contact import own_job
from berth.slurm.job.step import Step
from berth.slurm.submitting import values
from berth.slurm.submitting.environment import exported
from berth.slurm.submitting.options import SRUN, check_honoured, from_variables, merged
from berth.slurm.terminal import BAD_OPTION, SlurmError

_INHERITED = {
    "SLURM_OPEN_MODE": "open-mode",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_OVERLAP": "overlap",
    "SLURM_EXACT": "exact",
    "SLURM_LABELIO": "label",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
}


def main(words: list[str]) -> int:
    arguments = parse(SRUN, words, stops=True, status=BAD_OPTION)
    given, command = arguments.options, arguments.rest
    if tells_of_itself(given, __doc__):
        return 0
    if not command:
        raise SlurmError("No command given to execute.")
    check_honoured(given, is_srun=True)
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # In the background it has no input, and goes on.
    job = own_job()
    if "jobid" in given and not (
        job and given["jobid"] in (job.identity.number, job.identity.shown)
    ):
        raise SlurmError("--jobid is not supported: a step starts only from inside its job")
    if job is None:
        from berth.slurm.submitting.interactive import run_as_job

        return run_as_job(merged(from_variables("SLURM"), given), command)
    if "pty" in given:
        raise SlurmError("--pty is not supported inside a job: run the command without srun")
    options = {name: os.environ[each] for each, name in _INHERITED.items() if os.environ.get(each)}
    return _run_step(job, options | given, command)


def _run_step(job: frames.Contact, options: Options, command: list[str]) -> int:
    with suppress(ValueError, OSError):  # Each task may have files of its own.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    words = list(map(os.fsencode, command))
    command_of = _programs(Path(command[0]), words[1:]) if "multi-prog" in options else None
    env = exported(options.get("export", "ALL"), os.environb)
    limit = values.read(options, "time", values.time_limit)
    work = Step(job, options).run(_request(options), command_of or (lambda _: words), env, limit)
    return asyncio.new_event_loop().run_until_complete(work)


def _request(options: Options) -> frames.StepRequest:
    inherits = "ntasks" not in options and bool(os.environ.get("SLURM_NTASKS"))
    shape = values.task_shape(
        options | ({"ntasks": os.environ["SLURM_NTASKS"]} if inherits else {})
    )
    nodes = values.read(options, "nodes", node_range)
    least = (
        nodes[0] if nodes else values.count({"nodes": os.environ.get("SLURM_NNODES", "1")}, "nodes")
    )
    if least and shape.tasks and shape.tasks < least and not (inherits and shape.tasks_per_node):
        values.fewer_nodes(shape.tasks, least)
        nodes = nodes and (shape.tasks, shape.tasks)
    per_node, total = values.gpus_per_node(options), values.read(options, "gpus", values.gpus)
    wants_none = options.get("gres", "").lower() == "none"
    return frames.StepRequest(
        shape=shape,
        inherits_tasks=inherits,
        nodes=nodes,
        gpus_per_node=per_node.amount if per_node else 0 if wants_none else None,
        gpus=total.amount if total else None,
        required=values.node_names(options, "nodelist"),
        excluded=values.node_names(options, "exclude"),
        first_node=max(0, values.read(options, "relative", values.integer) or 0),
        is_cyclic=options.get("distribution", "").startswith("cyclic"),
        overlaps=bool(options.keys() & {"overlap", "external-launcher"}),
        overcommits="overcommit" in options,
        is_exact=bool(options.keys() & {"exact", "exclusive", "cpus-per-task"}),
    )


def _programs(path: Path, more: list[bytes]) -> Callable[[int], list[bytes]]:
    """Each line of the file has ranks and their command, in which %t and %o count them."""
    table: list[tuple[list[int] | None, list[str]]] = []
    for number, line in enumerate(decode_text(path.read_bytes(), path).splitlines(), 1):
        try:
            if words := shlex.split(line, comments=True):
                ranks, program, *rest = words
                listed = None if ranks == "*" else [n for each in read_ranges(ranks) for n in each]
                table.append((listed, [program, *rest]))
        except ValueError:
            raise SlurmError(f"{path}, line {number}: write it like `0-3 ./worker %t`") from None

    def command_of(rank: int) -> list[bytes]:
        for ranks, words in table:
            if ranks is None or rank in ranks:
                offset = str(ranks.index(rank) if ranks else rank)
                filled = (word.replace("%t", str(rank)).replace("%o", offset) for word in words)
                return [*map(os.fsencode, filled), *more]
        raise SlurmError(f"{path} has no line for task {rank}")

    return command_of
