"""How a command finds the job that it runs in."""

import os
from pathlib import Path

import msgspec

from berth.slurm.job import frames
from berth.slurm.job.link import Link, connect
from berth.slurm.job.spec import CONTACT
from berth.slurm.terminal import SlurmError


def own_job() -> frames.Contact | None:
    """As for Slurm, unsetting SLURM_JOB_ID puts a command outside its job."""
    if not (CONTACT in os.environ and os.environ.keys() & {"SLURM_JOB_ID", "SLURM_JOBID"}):
        return None
    try:
        return msgspec.json.decode(Path(os.environ[CONTACT]).read_bytes(), type=frames.Contact)
    except (OSError, msgspec.DecodeError):
        raise SlurmError(
            "the job of this environment has ended, or runs elsewhere: unset SLURM_JOB_ID and "
            "SLURM_JOBID to act outside it"
        ) from None


async def reach(job: frames.Contact, address: frames.Address) -> Link:
    try:
        return await connect(address, job.secret)
    except OSError as error:
        where = f"{address[0]}, port {address[1]}"
        raise SlurmError(
            f"cannot reach job {job.identity.shown} at {where}: {error.strerror}"
        ) from None


async def requeue(job: frames.Contact) -> None:
    link = await reach(job, job.address)
    link.post(frames.Requeue())
    if isinstance(verdict := await link.receive(), frames.Verdict) and verdict.problem:
        raise requeue_disabled(job.identity.shown, verdict.problem)


def requeue_disabled(job: str, why: str) -> SlurmError:
    return SlurmError(
        f"Requested operation is presently disabled for job {job}: {why}", is_bare=True
    )
