"""Gives a job its number, and sends it."""

import asyncio

from berth.client.producing.changes import cancellation, priority_change
from berth.client.producing.submissions import Workload, new_id, submission
from berth.model.replies import NEVER_FITS_BECAUSE, Answered, Cause, Result
from berth.model.status import WaitReason
from berth.runtime.tasks import cancel_and_wait
from berth.slurm.arguments import Options
from berth.slurm.features import default_partition, queue_named, queue_spec
from berth.slurm.ids import job_number
from berth.slurm.pool import NoAnswer, Pool
from berth.slurm.submitting.placement import Placement, Rejected, unknown_partition
from berth.slurm.submitting.resources import NO_SUCH_NODES, TOO_FEW_NODES, holds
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
    placement = Placement(pool)
    # A request that changes nothing. Its answer has the last `seq`, and proves a scheduler.
    probe = asyncio.create_task(pool.answers([priority_change(new_id(), 0, pool.tenant)]))
    try:
        workload = await workload_for(pool, placement, options, task)
        if "test-only" not in options:
            return await _submit(pool, placement, workload, (await probe)[0])
        submission(workload, pool.tenant)
        if not queue_named(workload["queue"], await pool.config()):
            workload["queue"] = await _only_queue(pool, workload)
        await _require_nodes(pool, placement, workload)
    except Rejected as refusal:
        raise SlurmError(f"{refusal.advice}\n{failure}: {refusal}") from None
    finally:
        await cancel_and_wait(probe)
    cpus, nodes = workload["requests"]["cpu"], workload["nodes"]
    note(f"Job would use {nodes} x {cpus} processors in partition {workload['queue']}")
    return None


async def _submit(pool: Pool, placement: Placement, workload: Workload, latest: Answered) -> str:
    number, answer = await _send(pool, workload, latest)
    if answer.reason is Cause.UNKNOWN_QUEUE:
        workload["queue"] = await _only_queue(pool, workload)
        number, answer = await _send(pool, workload, answer)
    if answer.result is Result.REFUSED:
        verdict = _VERDICTS.get(answer.reason or Cause.INVALID, "Invalid job specification")
        if answer.reason is Cause.NOT_ALLOWED and await _is_too_long(pool, workload):
            verdict = _TOO_LONG
        raise Rejected(verdict, answer.message)
    if reason := answer.wait_reason:
        try:
            if reason is not WaitReason.NO_NODE_FITS:
                raise Rejected(NO_SUCH_NODES, NEVER_FITS_BECAUSE.get(reason, reason))
            pool.forget()  # A node may have just joined.
            await _require_nodes(pool, placement, workload)
        except Rejected:
            await pool.answers([cancellation(number, pool.tenant)])
            raise
    if answer.warning:
        warn(answer.message)
    return number


async def _is_too_long(pool: Pool, workload: Workload) -> bool:
    queue = queue_spec(workload["queue"], await pool.config())
    most = queue.max_runtime_seconds if queue else None
    return most is not None and (workload["max_runtime_seconds"] or 0) > most


async def _only_queue(pool: Pool, workload: Workload) -> str:
    """For a job whose own is unknown."""
    if workload["class_"]:
        raise unknown_partition(workload["queue"])
    if (queue := default_partition(await pool.config())) is None:
        raise Rejected(
            "No partition specified or system default partition",
            f"there is no queue {workload['queue']}: give --partition, or set BERTH_QUEUE",
        )
    return queue


async def _require_nodes(pool: Pool, placement: Placement, workload: Workload) -> None:
    """Those that are closed for now count too. A pool that has none may only be starting."""
    requests = {name: int(amount) for name, amount in workload["requests"].items()}
    nodes, wanted = await placement.nodes(), workload["min_count"] or workload["nodes"] or 1
    if await pool.nodes() and sum(holds(node, requests) for node in nodes) < wanted:
        raise Rejected(NO_SUCH_NODES, TOO_FEW_NODES)


async def _send(pool: Pool, workload: Workload, answer: Answered) -> tuple[str, Answered]:
    """Its number follows `answer`. Of two jobs that want one, the scheduler refuses the second."""
    seq, step = answer.after_seq + 1, 1
    for _ in range(_MOST_TRIES):
        number = job_number(seq)
        try:
            (answer,) = await pool.answers([submission({**workload, "id": number}, pool.tenant)])
        except NoAnswer as error:
            raise SlurmError(f"{error}\nThe job was sent, and may yet start as {number}.") from None
        if answer.reason is not Cause.ID_IN_USE:
            return number, answer
        if answer.after_seq >= seq:
            seq = answer.after_seq + 1
        else:  # Someone has chosen these ids by hand.
            seq, step = seq + step, step * 2
    raise SlurmError("Too many jobs are being submitted at once: try again")
