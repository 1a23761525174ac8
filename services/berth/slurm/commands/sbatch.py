"""Usage: sbatch [OPTIONS] [SCRIPT [ARGUMENTS]]

Submit a script, or standard input. Options also come from SBATCH_ variables and #SBATCH lines.

  -N NODES  -n TASKS  -c CPUS_PER_TASK  --ntasks-per-node N  --exclusive
  --mem SIZE  --mem-per-cpu SIZE  --mem-per-gpu SIZE  -t TIME
  --gres gpu[:TYPE]:N  -G N  --gpus-per-node N  --gpus-per-task N  --cpus-per-gpu N
  -p PARTITION  -A ACCOUNT  -q QOS  --nice[=N]  -C FEATURES  -w NODES  -x NODES
  -a INDEXES[%LIMIT]  -d TYPE:JOB  -b TIME  -H  --signal [B:]SIG[@SECONDS]  --[no-]requeue
  -J NAME  -o FILE  -e FILE  -i FILE  --open-mode MODE  -D DIR  --export LIST  --comment TEXT
  --wrap COMMAND  -W  --parsable  -Q  --test-only
"""

import os
import shutil
import sys
from pathlib import Path

from berth.client.values import Result
from berth.model.indexes import task_id
from berth.slurm.arguments import Options, parse, tells_of_itself
from berth.slurm.endings import exit_and_signal
from berth.slurm.pool import Pool, on_pool
from berth.slurm.submitting.options import SBATCH, check_honoured, from_variables, merged
from berth.slurm.submitting.script import directives, read_script
from berth.slurm.submitting.sending import submit
from berth.slurm.submitting.workload import Task
from berth.slurm.terminal import BAD_OPTION, SlurmError


def main(words: list[str]) -> int:
    arguments = parse(SBATCH, words, stops=True, status=BAD_OPTION)
    given = arguments.options
    if tells_of_itself(given, __doc__):
        return 0
    task = _task(given, arguments.rest)
    written = {} if "wrap" in given else directives(task.script, ignores_pbs="ignore-pbs" in given)
    options = merged(written, from_variables("SBATCH"), given)
    check_honoured(options, is_srun=False)
    return on_pool(lambda pool: _submit(pool, options, task))


def _task(options: Options, rest: list[str]) -> Task:
    if "wrap" in options:
        if rest:
            raise SlurmError("Script arguments not permitted with --wrap option")
        return Task("batch", "wrap", b"#!/bin/sh\n%b\n" % os.fsencode(options["wrap"]), [], None)
    if not rest:
        return Task("batch", "sbatch", read_script(sys.stdin.buffer), [], None)
    if rest[0] == ":":
        raise SlurmError("hetjob is not supported: submit each part as a job of its own")
    path = Path(rest[0])
    if not path.exists():
        path = Path(shutil.which(rest[0], os.R_OK) or path)
    try:
        with path.open("rb") as file:
            script = read_script(file)
    except OSError:
        raise SlurmError(f"Unable to open file {rest[0]}") from None
    return Task("batch", path.name, script, rest[1:], " ".join([str(path.absolute()), *rest[1:]]))


async def _submit(pool: Pool, options: Options, task: Task) -> int:
    if (number := await submit(pool, options, task, "Batch job submission failed")) is None:
        return 0
    if "quiet" not in options:
        print(number if "parsable" in options else f"Submitted batch job {number}", flush=True)
    if "wait" not in options:
        return 0
    tracker = pool.producer.tracker
    (result,) = await tracker.results([pool.full_id(number)])
    tasks = await tracker.results([task_id(result.id, index) for index in result.unsuccessful])
    return max(map(_status, tasks or [result]))


def _status(result: Result) -> int:
    """Slurm gives 1 for any end but the script's own."""
    code, _ = exit_and_signal(result.exit_code, result.message)
    return 0 if result.succeeded else code if 0 < code < 256 else 1
