"""Gives a job its number, and sends it."""

from berth.client.submissions import Workload, cancellation, new_id, priority_change, submission
from berth.model.replies import Answered, Cause, Result
from berth.slurm.arguments import Options
from berth.slurm.features import queue_named
from berth.slurm.ids import job_number
from berth.slurm.pool import NoAnswer, Pool
from berth.slurm.submitting.placement import Rejected, unknown_partition
from berth.slurm.submitting.resources import NO_SUCH_NODES, holds
from berth.slurm.submitting.workload import Task, workload_for
from berth.slurm.terminal import SlurmError, note, warn

_MOST_TRIES = 1000
_VERDICTS = {
    Cause.UNKNOWN_PRIORITY_CLASS: "Invalid qos specification",
    Cause.QUEUE_FULL: "Job violates accounting/QOS policy",
    Cause.INVALID_DEPENDENCY: "Job dependency problem",
    Cause.NOT_ALLOWED: "Access/permission denied",
}
_TOO_LONG = "Requested time limit is invalid (missing or exceeds some limit)"


async def submit(pool: Pool, options: Options, task: Task, failure: str) -> str | None:
    """Returns the job's number, or None for `--test-only`. `failure` begins a refusal."""
    try:
        workload = await workload_for(pool, options, task)
        if "test-only" not in options:
            return await _send(pool, workload)
        await _try_only(pool, workload)
    except Rejected as refusal:
        raise SlurmError(f"{refusal.advice}\n{failure}: {refusal}") from None
    cpus, nodes = workload["requests"]["cpu"], workload["nodes"]
    note(f"Job would use {nodes} x {cpus} processors in partition {workload['queue']}")
    return None


async def _try_only(pool: Pool, workload: Workload) -> None:
    submission(workload, pool.tenant)
    if not queue_named(workload["queue"], await pool.config()):
        raise unknown_partition(workload["queue"])
    requests = {name: int(amount) for name, amount in workload["requests"].items()}
    large_enough = sum(holds(node, requests) for node in await pool.nodes())
    if large_enough < (workload["min_count"] or workload["nodes"] or 1):
        raise Rejected(NO_SUCH_NODES, "too few nodes are large enough for it")


async def _send(pool: Pool, workload: Workload) -> str:
    """Returns its number. Of two jobs that want the same, the scheduler lets one have it."""
    # A request that changes nothing. Its answer has the last `seq`, and proves a scheduler.
    (answer,) = await pool.answers([priority_change(new_id(), 0, pool.tenant)])
    seq, step = answer.after_seq + 1, 1
    for _ in range(_MOST_TRIES):
        number = job_number(seq)
        try:
            (answer,) = await pool.answers([submission({**workload, "id": number}, pool.tenant)])
        except NoAnswer as error:
            raise SlurmError(f"{error}\nThe job was sent, and may yet start as {number}.") from None
        if answer.reason is not Cause.ID_IN_USE:
            await _check(pool, workload, number, answer)
            return number
        if answer.after_seq >= seq:
            seq = answer.after_seq + 1
        else:  # Someone has chosen these ids by hand.
            seq, step = seq + step, step * 2
    raise SlurmError("Too many jobs are being submitted at once: try again")


async def _check(pool: Pool, workload: Workload, number: str, answer: Answered) -> None:
    if answer.reason is Cause.UNKNOWN_QUEUE:
        if workload["class_"]:
            raise unknown_partition(workload["queue"])
        raise Rejected(
            "No partition specified or system default partition",
            f"there is no queue {workload['queue']}: give --partition, or set BERTH_QUEUE",
        )
    if answer.result is Result.REFUSED:
        verdict = _VERDICTS.get(answer.reason or Cause.INVALID, "Invalid job specification")
        raise Rejected(_TOO_LONG if "maxRuntime" in answer.message else verdict, answer.message)
    if answer.warning is Cause.NEVER_FITS:
        await pool.queries(afresh=True)
        nodes = await pool.nodes()
        # Otherwise a node that is away may be the one that it needs.
        if nodes and all(node.state == "ready" and not node.start_time for node in nodes):
            await pool.answers([cancellation(number, pool.tenant)])
            cause = answer.message.partition(", but ")[2].partition(": see")[0]
            raise Rejected(NO_SUCH_NODES, cause or answer.message)
    if answer.warning:
        warn(answer.message)
