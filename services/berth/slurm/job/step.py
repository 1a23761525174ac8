"""`srun` in a job: it gets room from the first node, and has each node start its tasks."""

import asyncio
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from berth.model.indexes import write_ranges
from berth.slurm.arguments import Options, variable_for
from berth.slurm.hostlist import compress
from berth.slurm.job import frames
from berth.slurm.job.allocation import prefixed, repeated
from berth.slurm.job.contact import reach
from berth.slurm.job.link import Link
from berth.slurm.job.processes import own_umask
from berth.slurm.job.step_output import StepOutput
from berth.slurm.terminal import SlurmError, note

_PASSED_ON = (
    signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2,
)  # fmt: skip
_BUSY = "Requested nodes are busy"
_CHUNK = 1 << 16
_KILL_WAIT_SECONDS = 30.0


class Step:
    def __init__(self, job: frames.Contact, options: Options) -> None:
        self._job, self._options = job, options
        self._links: list[Link] = []
        self._statuses: dict[int, int] = {}
        self._taken = asyncio.Semaphore(0)
        self._is_ending = False

    async def run(
        self,
        request: frames.StepRequest,
        command_of: Callable[[int], list[bytes]],
        env: dict[bytes, bytes],
        time_limit: float | None,
    ) -> int:
        """Returns the highest exit status of its tasks."""
        first = await reach(self._job, self._job.address)
        grant = await self._granted(first, request)
        output = self._output(grant)
        stdin = self._input(grant)
        launches = list(self._launches(grant, command_of, env))
        self._links = [await reach(self._job, share.address) for share in grant.shares]
        loop = asyncio.get_running_loop()
        for number in _PASSED_ON:
            loop.add_signal_handler(number, self._signal, number)
        if time_limit:
            loop.call_later(
                time_limit, self._end, f"*** STEP {grant.step} CANCELLED DUE TO TIME LIMIT ***"
            )
        for link, launch in zip(self._links, launches, strict=True):
            link.post(launch)
        threading.Thread(target=self._pass_input, args=(stdin, loop), daemon=True).start()
        pairs = zip(self._links, grant.shares, strict=True)
        await asyncio.gather(*(self._follow(link, share, output) for link, share in pairs))
        first.close()
        return max(128 - status if status < 0 else status for status in self._statuses.values())

    async def _granted(self, first: Link, request: frames.StepRequest) -> frames.Grant:
        job, has_waited = self._job.identity.number, False
        first.post(request)
        while isinstance(answer := await first.receive(), frames.Busy):
            if "immediate" in self._options:
                raise SlurmError(f"Unable to create step for job {job}: {_BUSY}")
            if has_waited := "quiet" not in self._options:
                note(f"Job {job} step creation temporarily disabled, retrying ({_BUSY})")
        if not isinstance(answer, frames.Grant):
            why = answer.problem if isinstance(answer, frames.Verdict) else "the job has ended"
            raise SlurmError(f"Unable to create step for job {job}: {why}")
        if has_waited:
            note(f"Step created for job {job}")
        return answer

    def _output(self, grant: frames.Grant) -> StepOutput:
        places = {t.rank: at for at, share in enumerate(grant.shares) for t in share.tasks}

        def name(pattern: str, rank: int) -> str:
            node = grant.shares[places[rank]].node
            found = self._job.identity.file(pattern, node, grant.step, places[rank], rank)
            return os.path.join(self._options.get("chdir", ""), found)  # noqa: PTH118

        return StepOutput(self._options, len(places), name)

    def _input(self, grant: frames.Grant) -> int:
        source = self._options.get("input", "all")
        if source in ("all", "-") or source.isdecimal():
            return 0
        name = self._job.identity.file(source, grant.shares[0].node, grant.step)
        return os.open(os.devnull if source == "none" else name, os.O_RDONLY)

    def _launches(
        self, grant: frames.Grant, command_of: Callable[[int], list[bytes]], env: dict[bytes, bytes]
    ) -> Iterator[frames.Launch]:
        options, shared = self._options, self._variables(grant)
        env = {os.fsencode(name): os.fsencode(v) for name, v in grant.variables.items()} | env
        chdir = os.path.abspath(os.fsencode(options.get("chdir", ".")))  # noqa: PTH100
        reader = options.get("input", "")
        for place, share in enumerate(grant.shares):
            ranks = ",".join(str(task.rank) for task in share.tasks)
            of_node = shared | {"NODEID": place, "CPUS_ON_NODE": share.cpus, "GTIDS": ranks}
            processes = [
                frames.Process(
                    task,
                    command_of(task.rank),
                    prefixed(of_node | {"PROCID": task.rank, "LOCALID": local}),
                    takes_input=not reader.isdecimal() or reader == str(task.rank),
                )
                for local, task in enumerate(share.tasks)
            ]
            yield frames.Launch(processes, env, chdir, own_umask())

    def _variables(self, grant: frames.Grant) -> dict[str, object]:
        counts = [len(each.tasks) for each in grant.shares]
        given = self._options.keys() & {"cpus-per-task", "ntasks-per-node", "job-name"}
        return {
            **dict.fromkeys(("STEP_ID", "STEPID"), grant.step),
            **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), sum(counts)),
            **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(counts)),
            **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), repeated(counts)),
            **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), self._job.address[0]),
            "STEP_NODELIST": compress(each.node for each in grant.shares),
            **{variable_for(name): self._options[name] for name in given},
        }

    async def _follow(self, link: Link, share: frames.Share, output: StepOutput) -> None:
        left, failures = {task.rank for task in share.tasks}, defaultdict(list)
        while left and (frame := await link.receive()):
            if isinstance(frame, frames.Output):
                output.write(frame.rank, frame.stream, frame.data)
            elif isinstance(frame, frames.Taken):
                self._taken.release()
            elif isinstance(frame, frames.Exit):
                output.end(frame.rank)
                left.discard(frame.rank)
                self._statuses[frame.rank] = frame.status
                if frame.status:
                    failures[frame.status].append(frame.rank)
                    if self._options.get("kill-on-bad-exit", "0") != "0":
                        self._end(None)
        self._links.remove(link)
        self._taken.release()
        link.close()
        for status, ranks in failures.items():
            how = signal.strsignal(-status) if status < 0 else f"Exited with exit code {status}"
            tasks = f"task{'s' if ranks[1:] else ''} {write_ranges(sorted(ranks))}"
            note(f"error: {share.node}: {tasks}: {how}")
        if left:
            self._statuses |= dict.fromkeys(left, 1)
            self._end(f"Node failure on {share.node}")

    def _signal(self, number: int) -> None:
        for link in self._links:
            link.post(frames.Signal(number))

    def _end(self, why: str | None) -> None:
        if not self._is_ending:
            self._is_ending = True
            if why:
                note(f"error: {why}")
            self._signal(signal.SIGTERM)
            asyncio.get_running_loop().call_later(_KILL_WAIT_SECONDS, self._signal, signal.SIGKILL)

    def _pass_input(self, source: int, loop: asyncio.AbstractEventLoop) -> None:
        """On a thread: to poll a terminal or a pipe would change it for all who share it."""

        async def send(data: bytes) -> None:
            links = list(self._links)
            for link in links:
                link.post(frames.Input(data))
            for _ in links:
                await self._taken.acquire()

        data = b"."
        while data and self._links:
            data = b""
            with suppress(OSError):
                data = os.read(source, _CHUNK)
            asyncio.run_coroutine_threadsafe(send(data), loop).result()
