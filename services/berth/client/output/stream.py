"""One reader's stream: which pods it shows, in what order, and what it says of those it cannot."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.client.output.fetcher import OutputFetcher
from berth.client.output.timelines import MAX_TASKS, Run, Timeline
from berth.log.base import LogUnavailable
from berth.model.decisions import PodsByNode
from berth.model.errors import BerthError
from berth.model.output import (
    MAX_CHUNK_BYTES,
    OutputChunk,
    OutputLine,
    OutputNote,
    OutputQuery,
    OutputRead,
    OutputRequested,
    OutputState,
)
from berth.runtime.tasks import cancel_and_wait, run_together

# The most pods that are read one after another, and that are followed side by side.
MAX_PODS = 1000
MAX_FOLLOWED = 64

# So many are asked ahead, so that nodes which are down are waited for together.
_AHEAD = 32
# What all the requests of a stream may bring at once.
_OPEN_BYTES = 1 << 20
_WAIT_SECONDS = 10
_OUTAGE_SECONDS = 1.0
# A pod that has no backlog is asked no more often than this, and each of a gang less often.
_PAUSE_SECONDS = 0.2
_PAUSE_SECONDS_A_POD = 0.05
_OTHER_SYSTEM = "what ran it has its output, as in `kubectl logs` or `nomad alloc logs`"


class _Pod(NamedTuple):
    run: Run
    rank: int
    node: str


class OutputStream:
    """It asks for more only as its reader takes what came. A static node has no agent to ask."""

    def __init__(
        self,
        fetcher: OutputFetcher,
        timeline: Timeline,
        query: OutputQuery,
        user: str = "",
        is_static: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._fetcher, self._throttle = fetcher, fetcher.throttle_of(user)
        self._timeline, self._query, self._is_static = timeline, query, cache(is_static)
        self._lines: asyncio.Queue[OutputLine | None] = asyncio.Queue(1)
        self._pods_of: Counter[str] = Counter()
        # Nodes that the reader was told are silent for now, and those that are asked no more.
        self._silent: set[str] = set()
        self._given_up: set[str] = set()
        # By `file_id`: how far each named file has been shown, and those that are being read.
        self._shown: dict[str, int] = {}
        self._claimed: set[str] = set()
        self._check_not_array()

    async def lines(self) -> AsyncGenerator[OutputLine]:
        async def produce() -> None:
            try:
                await self._show()
            except Exception:
                await self._lines.put(None)
                raise
            await self._lines.put(None)

        producer = asyncio.create_task(produce())
        try:
            while line := await self._lines.get():
                yield line
            await producer
        finally:
            await cancel_and_wait(producer)

    def _check_not_array(self) -> None:
        if self._query.follow and self._timeline.is_array:
            id = self._timeline.id
            raise BerthError(f"{id} is an array: follow one of its tasks, {id}-INDEX")

    async def _show(self) -> None:
        timeline, wanted, id = self._timeline, self._query.attempt, self._timeline.id
        seen: set[Run] = set()
        is_waiting = False
        while True:
            timeline.changed.clear()
            self._check_not_array()
            runs = [run for run in timeline.runs.values() if wanted in (None, run.attempt)]
            if new := [run for run in runs if run not in seen]:
                seen.update(new)
                if not await self._show_runs(new):
                    break
                is_waiting = False
            if not self._query.follow or (wanted and seen):
                break
            # A tail is of the past. What comes later is shown whole.
            self._query = replace(self._query, tail=None, lines=None)
            if new:
                continue
            if timeline.is_over:
                break
            if not is_waiting and all(run.released.is_set() for run in seen):
                is_waiting = True
                again = " again" if seen else ""
                await self._note(
                    id, f"Waiting for {id} to start{again}. `berth why {id}` says why."
                )
            await timeline.changed.wait()
        if timeline.has_more_tasks:
            text = f"Only the first {MAX_TASKS:,} tasks are shown: name any other as {id}-INDEX."
            await self._note(id, text, missing=True)
        elif not seen:
            what = f"Attempt {wanted} of {id}" if wanted else id
            text = "never started" if timeline.is_over else "has not started"
            await self._note(id, f"{what} {text}. `berth why {id}` says why.", missing=True)

    async def _show_runs(self, runs: list[Run]) -> bool:
        """False if the last is live and has nothing to follow, so that there is no use waiting."""
        is_live = self._query.follow and not runs[-1].released.is_set()
        past = await self._pods(runs[:-1] if is_live else runs, MAX_PODS)
        live = await self._pods(runs[-1:], MAX_FOLLOWED) if is_live else []
        await self._read_in_order(past)
        await _side_by_side([self._follow(pod, len(live)) for pod in live])
        return not (is_live and all(self._is_static(pod.node) for pod in live))

    async def _pods(self, runs: list[Run], most: int) -> list[_Pod]:
        pods: list[_Pod] = []
        for run in runs:
            placement, before = await run.placement(), len(pods)
            for rank, node in _ranks(placement, self._query.rank):
                if len(pods) == most:
                    text = f"Only the first {most:,} pods are shown: ask for an attempt or a rank."
                    await self._note(self._timeline.id, text, missing=not self._query.follow)
                    return pods
                pods.append(_Pod(run, rank, node))
                self._pods_of[run.id] += 1
            if len(pods) == before:
                text = (
                    f"has no rank {self._query.rank}"
                    if any(placement)
                    else f"was placed on no node: {_OTHER_SYSTEM}"
                )
                await self._note(run.id, f"Attempt {run.attempt} of {run.id} {text}.", missing=True)
            await asyncio.sleep(0)
        return pods

    async def _read_in_order(self, pods: list[_Pod]) -> None:
        async def begin(pod: _Pod) -> OutputRead | None:
            if pod.node in self._given_up or self._is_static(pod.node):
                return None
            return await self._ask(pod, 0, None, _OPEN_BYTES // _AHEAD)

        coming = deque(asyncio.create_task(begin(pod)) for pod in pods[:_AHEAD])
        unanswered: set[str] = set()
        try:
            for place, pod in enumerate(pods):
                answer = await coming[0]
                coming.popleft()
                unanswered = set() if answer else unanswered | {pod.node}
                await self._read(pod, 0, answer)
                for file in range(1, answer.files + 1 if answer else 0):
                    await self._read(pod, file, await self._ask(pod, file, None))
                if len(unanswered) == _AHEAD:
                    text = f"{_AHEAD} nodes in a row gave no answer, so no more are asked."
                    await self._note(self._timeline.id, text, missing=True)
                    return
                if place + _AHEAD < len(pods):
                    coming.append(asyncio.create_task(begin(pods[place + _AHEAD])))
        finally:
            await cancel_and_wait(*coming)

    async def _read(self, pod: _Pod, file: int, answer: OutputRead | None) -> None:
        """From the first answer up to where the file ended then, however fast it grows."""
        end = answer.size if answer else 0
        if answer and answer.file_id in self._shown:
            answer = await self._ask(pod, file, self._shown[answer.file_id])
        await self._read_up_to(end, pod, file, answer, MAX_CHUNK_BYTES)

    async def _read_up_to(
        self, end: int, pod: _Pod, file: int, answer: OutputRead | None, room: int
    ) -> None:
        while answer and _has_file(answer):
            await self._put(pod, answer)
            if answer.offset >= end or not answer.data:
                return
            answer = await self._ask(pod, file, answer.offset, room)
        await self._explain(pod, file, answer)

    async def _follow(self, pod: _Pod, peers: int) -> None:
        if self._is_static(pod.node):
            await self._explain(pod, 0, None)
            return
        first, query = None, self._query
        while True:
            is_last = pod.run.released.is_set()
            first = await self._ask_again(pod, 0, None, peers, query, waits=first is not None)
            if is_last or (first and first.state != OutputState.ABSENT):
                break
            if first:  # It has yet to start, so all that it writes is new.
                query = OutputQuery()
        if first is None or not _has_file(first):
            await self._explain(pod, 0, first)
            return
        named = (self._follow_named(pod, file + 1, peers, query) for file in range(first.files))
        await _side_by_side([self._follow_file(pod, 0, first, peers), *named])

    async def _follow_named(self, pod: _Pod, file: int, peers: int, query: OutputQuery) -> None:
        """Of the pods that share a file, the first to answer shows it."""
        first = await self._ask(pod, file, None, _room(peers), query)
        if first is None or first.file_id is None:
            await self._explain(pod, file, first)
        elif (id := first.file_id) not in self._claimed:
            self._claimed.add(id)
            if id in self._shown:
                first = replace(first, data=b"", offset=self._shown[id])
            await self._follow_file(pod, file, first, peers)
            self._claimed.remove(id)

    async def _follow_file(self, pod: _Pod, file: int, first: OutputRead, peers: int) -> None:
        answer: OutputRead | None = first
        offset = first.offset
        while True:
            if answer and _has_file(answer):
                await self._put(pod, answer)
                offset = answer.offset
                if answer.state == OutputState.ENDED and offset >= answer.size and not file:
                    return
            elif answer and answer.state == OutputState.REFUSED:
                await self._explain(pod, file, answer)
                return
            if pod.run.released.is_set():
                answer = await self._ask(pod, file, offset, _room(peers))
                await self._read_up_to(
                    answer.size if answer else 0, pod, file, answer, _room(peers)
                )
                return
            is_behind = answer is not None and bool(answer.data) and offset < answer.size
            waits = answer is not None and not is_behind
            answer = await self._ask_again(pod, file, offset, peers, self._query, waits=waits)

    async def _ask_again(
        self,
        pod: _Pod,
        file: int,
        offset: int | None,
        peers: int,
        query: OutputQuery,
        *,
        waits: bool,
    ) -> OutputRead | None:
        """For a live attempt, whose end cuts a wait short. It outlasts an outage of the bus."""
        answer = None
        pause = max(_PAUSE_SECONDS, peers * _PAUSE_SECONDS_A_POD)

        async def ask() -> None:
            nonlocal answer
            await asyncio.sleep(pause if waits else 0)
            try:
                answer = await self._ask(pod, file, offset, _room(peers), query, waits=waits)
            except LogUnavailable:
                await asyncio.sleep(_OUTAGE_SECONDS)

        released = pod.run.released
        await (ask() if released.is_set() else run_together(ask(), released.wait()))
        if answer is None and pod.node not in self._silent and not released.is_set():
            self._silent.add(pod.node)
            await self._note(pod.run.id, f"The node {pod.node} does not answer. Still asking.")
        elif answer:
            self._silent.discard(pod.node)
        return answer

    async def _ask(
        self,
        pod: _Pod,
        file: int,
        offset: int | None,
        room: int = MAX_CHUNK_BYTES,
        query: OutputQuery | None = None,
        *,
        waits: bool = False,
    ) -> OutputRead | None:
        query = query or self._query
        request = OutputRequested(
            request_id="",
            node=pod.node,
            id=pod.run.id,
            admission_seq=pod.run.admission_seq,
            attempt=pod.run.attempt,
            rank=pod.rank,
            file=file,
            offset=offset,
            tail=query.tail if offset is None else None,
            lines=query.lines if offset is None else None,
            max_bytes=room,
            wait_seconds=_WAIT_SECONDS if waits else 0,
        )
        return await self._fetcher.ask(request, self._throttle)

    async def _put(self, pod: _Pod, answer: OutputRead) -> None:
        if answer.file_id:
            self._shown[answer.file_id] = answer.offset
        if answer.data:
            run = pod.run
            chunk = OutputChunk(
                id=run.id,
                attempt=run.attempt,
                rank=pod.rank,
                node=pod.node,
                data=answer.data,
                several=self._pods_of[run.id] > 1,
            )
            await self._lines.put(chunk)

    async def _explain(self, pod: _Pod, file: int, answer: OutputRead | None) -> None:
        run, node = pod.run, pod.node
        whose = f"attempt {run.attempt}, rank {pod.rank} of {run.id}"
        if answer is None:
            if node in self._given_up:
                return
            self._given_up.add(node)
            text = (
                f"The node {node} has no agent: {_OTHER_SYSTEM}."
                if self._is_static(node)
                else f"The node {node} does not answer. Its agent may be down, too old to show "
                f"output, or denied the topics. If it has none, {_OTHER_SYSTEM}."
            )
        elif answer.state != OutputState.ABSENT:
            what = "a file that it names" if file else "its log"
            text = f"For {whose}, {node} cannot read {what}. {answer.message or answer.state}."
        elif run.released.is_set():
            text = f"{node} has no output of {whose}: it never began there, or has been removed."
        else:
            text = f"{node} has no output of {whose} yet."
        await self._note(run.id, text, missing=True)

    async def _note(self, id: str, text: str, *, missing: bool = False) -> None:
        await self._lines.put(OutputNote(id=id, note=text, missing=missing))


def _has_file(answer: OutputRead) -> bool:
    return answer.state in (OutputState.RUNNING, OutputState.ENDED)


def _room(peers: int) -> int:
    return min(MAX_CHUNK_BYTES, _OPEN_BYTES // peers)


def _ranks(placement: Sequence[PodsByNode], wanted: int | None) -> Iterator[tuple[int, str]]:
    first = 0
    for nodes in placement:
        for node, count in nodes.items():
            ranks = range(first, first := first + count)
            if wanted is None:
                yield from ((rank, node) for rank in ranks)
            elif wanted in ranks:
                yield wanted, node


async def _side_by_side(jobs: Sequence[Coroutine[Any, Any, None]]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except* BerthError as errors:
        raise errors.exceptions[0] from None
