"""A Nomad variable for each job that was started, since Nomad deletes jobs that have ended.

Without it, an executor that had been away for that long would take the attempt for a new one.
"""

import asyncio

import msgspec
from msgspec import Struct

from berth.client.execution.attempt import Attempt
from berth.client.execution.backend import Exit
from berth.executors.nomad.api import Nomad, NomadRefused
from berth.executors.nomad.jobs import Names, marks_of
from berth.model.errors import BerthError

_FOLDER = "berth/"
_VERDICT = "berth_verdict"


class _Variable(Struct, rename="pascal"):
    path: str
    items: dict[str, str] = {}


def verdict_in(items: dict[str, str]) -> Exit | None:
    return msgspec.json.decode(text, type=Exit) if (text := items.get(_VERDICT)) else None


class Records:
    def __init__(self, nomad: Nomad, names: Names) -> None:
        self._nomad = nomad
        self._names = names
        # By the job's id.
        self._known: dict[str, dict[str, str]] = {}

    async def check(self) -> None:
        """Without the right to list them, Nomad says that there are none."""
        path = f"{_FOLDER}{self._names.prefix}check"
        await self._nomad.write("PUT", f"var/{path}", {"Items": {"berth": "check"}})
        if not await self._nomad.read("vars", list[_Variable], prefix=path):
            raise BerthError(
                f"NOMAD_TOKEN may not list the variables {_FOLDER}*: give it the policy in "
                "docs/nomad.md"
            )
        await self._nomad.write("DELETE", f"var/{path}")

    async def marks(self) -> dict[str, dict[str, str]]:
        prefix = _FOLDER + self._names.prefix
        found = await self._nomad.read("vars", list[_Variable], prefix=prefix)
        ids = [variable.path.removeprefix(_FOLDER) for variable in found]
        return dict(zip(ids, await asyncio.gather(*map(self._items, ids)), strict=True))

    def verdict(self, job_id: str) -> Exit | None:
        """How the attempt ends, if an earlier executor had found that out."""
        return verdict_in(self._known.get(job_id, {}))

    async def keep(self, attempt: Attempt, verdict: Exit | None) -> None:
        job_id, items = self._names.job_id(attempt), marks_of(attempt)
        if verdict:
            items[_VERDICT] = msgspec.json.encode(verdict).decode()
        if self._known.get(job_id) != items:
            await self._nomad.write("PUT", f"var/{_FOLDER}{job_id}", {"Items": items})
            self._known[job_id] = items

    async def drop(self, job_id: str) -> None:
        if job_id in self._known:
            await self._nomad.write("DELETE", f"var/{_FOLDER}{job_id}")
            self._known.pop(job_id, None)

    async def _items(self, job_id: str) -> dict[str, str]:
        if job_id not in self._known:
            try:
                variable = await self._nomad.read(f"var/{_FOLDER}{job_id}", _Variable)
            except NomadRefused as error:
                if error.status == 404:  # It was dropped meanwhile.
                    return {}
                raise
            self._known.setdefault(job_id, variable.items)
        return self._known[job_id]
