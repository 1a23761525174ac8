"""What `scancel` and `scontrol` ask for, about jobs that exist."""

import asyncio
from collections.abc import Iterable, Sequence

from berth.client.output.messages import messenger_for
from berth.client.producing.requests import Request
from berth.model.errors import BerthError, Forbidden
from berth.model.replies import Cause, Result
from berth.slurm.ids import shown_id
from berth.slurm.listing.job import Job
from berth.slurm.pool import Pool

DENIED = "Access/permission denied"
UNKNOWN = "Invalid job id specified"
FINISHED = "Job/step already completing or completed"

_VERDICTS = {Cause.NOT_ALLOWED: DENIED, Cause.UNKNOWN_ID: UNKNOWN, Cause.ALREADY_FINISHED: FINISHED}
_MESSAGES_AT_ONCE = 16


async def change(pool: Pool, requests: Sequence[Request]) -> dict[str, str]:
    """Returns what went wrong, by job."""
    answers = await pool.answers(requests)
    return {
        shown_id(pool.own_id(request.id)): _VERDICTS.get(
            answer.reason or Cause.INVALID, answer.message
        )
        for request, answer in zip(requests, answers, strict=True)
        if answer.result is Result.REFUSED
    }


async def tell(pool: Pool, jobs: Iterable[Job], text: str) -> dict[str, str]:
    """Send each running job a message. Returns what went wrong, by job."""
    messenger, turns, problems = (
        messenger_for(pool.target),
        asyncio.Semaphore(_MESSAGES_AT_ONCE),
        {},
    )

    async def tell_one(job: Job) -> None:
        try:
            async with turns:
                await messenger.tell(job.status.id, text)
        except BerthError as error:
            problems[job.id] = DENIED if isinstance(error, Forbidden) else str(error)

    try:
        await asyncio.gather(*map(tell_one, jobs))
    finally:
        await messenger.close()
    return problems
