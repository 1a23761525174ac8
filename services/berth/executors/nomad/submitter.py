"""Getting a job into Nomad: once, and a gang only when all of it fits."""

import asyncio
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from berth.backoff import Backoff
from berth.client.execution.attempt import Attempt
from berth.client.execution.backend import Exit
from berth.executors.nomad.api import Nomad, NomadRefused, NomadUnavailable
from berth.executors.nomad.jobs import Names, job_of
from berth.executors.nomad.progress import JobStub, Placing, unplaced
from berth.executors.nomad.settings import NomadSettings

_FALLBACK_MHZ_PER_CPU = 1000
_REFUSALS = 3
_BACKOFF = Backoff(0.25, 3.0)


class _Registered(Struct):
    evaluation: str = field(name="EvalID")
    index: int = field(name="EvalCreateIndex")


class _Cpu(Struct, rename="pascal"):
    cpu_shares: int = 0
    total_cpu_cores: int = 0


class _NodeResources(Struct, rename="pascal"):
    cpu: _Cpu


class _Node(Struct, rename="pascal"):
    node_resources: _NodeResources | None = None


async def find_job(nomad: Nomad, job_id: str) -> JobStub | None:
    stubs = await nomad.read("jobs", list[JobStub], prefix=job_id, meta="true")
    return next((stub for stub in stubs if stub.id == job_id), None)


class Submitter:
    def __init__(self, nomad: Nomad, names: Names, settings: NomadSettings) -> None:
        self._nomad = nomad
        self._names = names
        self._settings = settings
        self._mhz_per_cpu = settings.mhz_per_cpu
        self._reading_rate = asyncio.Lock()
        # Or two gangs would both see the same room, and each get a part of it.
        self._one_gang = asyncio.Lock()

    async def check(self) -> None:
        """Returns once Nomad would take a plain job, and raises if it never will."""
        job_id = f"{self._names.prefix}check"
        task = {"Name": "check", "Driver": self._settings.driver}
        job = {"ID": job_id, "Type": "batch", "TaskGroups": [{"Name": "check", "Tasks": [task]}]}
        await self._nomad.write("PUT", f"job/{job_id}/plan", {"Job": job})
        await self._rate()

    async def submit(self, attempt: Attempt) -> Exit | None:
        """None once the job is there, or the attempt has to stop. Raises `WorkFailed`."""
        loop, job_id = asyncio.get_running_loop(), self._names.job_id(attempt)
        job = job_of(attempt, job_id, self._settings.driver, await self._rate())
        is_gang = attempt.admission.pod_count > 1
        refusals, pauses = 0, _BACKOFF.pauses()
        deadline = loop.time() + self._settings.place_seconds
        while not await find_job(self._nomad, job_id) and not attempt.stop_reason:
            try:
                if not is_gang:
                    await self._register(job)
                    return None
                if not (failed := (await self._register_gang(job)).failed):
                    return None
                if loop.time() >= deadline:
                    return unplaced(failed)
            except NomadUnavailable:
                pass
            except NomadRefused as error:
                # The fault is the job's only if Nomad takes another, time after time.
                await self.check()
                refusals += error.status not in (429, 502, 503, 504)
                if refusals == _REFUSALS and not await find_job(self._nomad, job_id):
                    return Exit("Failed", None, f"Nomad refused its job: {error.text}")
            await asyncio.sleep(next(pauses))
        return None

    async def _register(self, job: dict[str, Any]) -> _Registered:
        """Only if there is no such job: a second try, or a deposed executor, changes nothing."""
        request = {"Job": job, "EnforceIndex": True, "JobModifyIndex": 0}
        return self._nomad.decode(await self._nomad.ask("PUT", "jobs", request), _Registered)

    async def _register_gang(self, job: dict[str, Any]) -> Placing:
        """Nomad would start as many pods as fit, so a dry run comes first."""
        nomad = self._nomad
        async with self._one_gang:
            plan = nomad.decode(
                await nomad.ask("PUT", f"job/{job['ID']}/plan", {"Job": job}), Placing
            )
            if not plan.failed:
                registered = await self._register(job)
                with suppress(NomadUnavailable, NomadRefused):
                    path = f"evaluation/{registered.evaluation}"
                    await nomad.ask("GET", path, index=registered.index, wait="2s")
            return plan

    async def _rate(self) -> int:
        """Nomad counts CPU in MHz. At the slowest core's rate, a pod of n CPUs fits any n cores."""
        async with self._reading_rate:
            if self._mhz_per_cpu is None:
                nodes = await self._nomad.read("nodes", list[_Node], resources="true")
                cpus = [node.node_resources.cpu for node in nodes if node.node_resources]
                rates = [
                    cpu.cpu_shares // cpu.total_cpu_cores for cpu in cpus if cpu.total_cpu_cores
                ]
                self._mhz_per_cpu = min(filter(None, rates), default=None)
        return self._mhz_per_cpu or _FALLBACK_MHZ_PER_CPU
