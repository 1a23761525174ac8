"""One node of a job: the environment that it gives, and the tasks that it runs for `srun`."""

import asyncio
import os
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path

from berth.slurm.install import install, is_ours
from berth.slurm.job.frames import Exit, Input, Launch, Output, Process, Signal, Taken
from berth.slurm.job.link import Link
from berth.slurm.job.processes import Child, Feed, output_of
from berth.slurm.job.spec import CONTACT

_VISIBLE = "CUDA_VISIBLE_DEVICES"
# The runner's others, such as RANK, would mislead a program that reads Slurm's.
_OF_THE_POD = (
    "BERTH_ID", "BERTH_ATTEMPT", "BERTH_ARRAY_INDEX", "BERTH_NODE_NAME", "BERTH_WORK_DIR",
    "BERTH_PROCESS_MARK",
)  # fmt: skip
_OF_A_LOGIN = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR")
# Often only one task reads its input, and it must not wait for the others at once.
_UNREAD_INPUT_BYTES = 8 << 20


class Node:
    def __init__(self, name: str, directory: Path) -> None:
        self.name = name
        self.directory = directory
        self.contact_file = directory / "contact"
        self.gpus = [gpu for gpu in os.environ.get(_VISIBLE, "").split(",") if gpu]
        # Every process has had SIGTERM, so one that `srun` passes on would be a second.
        self.is_terminated = False
        self._tasks: set[Child] = set()

    def environment(
        self, given: Mapping[bytes, bytes], variables: Mapping[str, str], gpus: list[str]
    ) -> dict[bytes, bytes]:
        defaults = {name: os.environ[name] for name in _OF_A_LOGIN if name in os.environ}
        defaults.setdefault("TMPDIR", "/tmp")
        own = {name: os.environ[name] for name in _OF_THE_POD if name in os.environ}
        own |= {"SLURMD_NODENAME": self.name, "HOSTNAME": self.name, _VISIBLE: ",".join(gpus)}
        own[CONTACT] = str(self.contact_file)
        if gpus:
            defaults["CUDA_DEVICE_ORDER"] = os.environ["CUDA_DEVICE_ORDER"]
            own |= {
                "SLURM_GPUS_ON_NODE": str(len(self.gpus)),
                "SLURM_JOB_GPUS": ",".join(self.gpus),
            }
        env = {**_encoded(defaults), **given, **_encoded({**variables, **own})}
        env[b"PATH"] = self._with_commands(env.get(b"PATH", os.fsencode(os.defpath)))
        return env

    def signal_tasks(self, number: int) -> None:
        for task in self._tasks:
            task.signal(number)

    async def serve(self, launch: Launch, link: Link) -> None:
        children: list[Child] = []
        feeds: list[Feed] = []
        work = [self._start(launch, each, link, children, feeds) for each in launch.processes]
        while frame := await link.receive():
            if isinstance(frame, Input):
                work = [each for each in work if not each.done()]
                work.append(asyncio.create_task(_feed(feeds, frame.data, link)))
            elif isinstance(frame, Signal):
                is_repeat = self.is_terminated and frame.number == signal.SIGTERM
                for child in () if is_repeat else children:
                    child.signal(frame.number)
        for child in children:
            child.signal(signal.SIGKILL)
        for feed in feeds:
            feed.close()
        await asyncio.gather(*work)

    def _start(
        self, launch: Launch, process: Process, link: Link, children: list[Child], feeds: list[Feed]
    ) -> asyncio.Task[None]:
        rank, places = process.task.rank, process.task.gpus
        gpus = self.gpus if places is None else [self.gpus[place] for place in places]
        variables = process.variables | ({"SLURM_STEP_GPUS": ",".join(gpus)} if gpus else {})
        env = self.environment(launch.env, variables, gpus)
        ours: list[int] = []
        theirs: list[int] = []
        try:
            for stream in range(3):
                reading, writing = os.pipe()
                ours.append(reading if stream else writing)
                theirs.append(writing if stream else reading)
            child = Child(process.command, env, launch.chdir, launch.umask, theirs)
        except OSError as error:
            theirs += ours
            return asyncio.create_task(_report_failure(error, rank, link))
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        children.append(child)
        self._tasks.add(child)
        feed = Feed(ours[0])
        if process.takes_input:
            feeds.append(feed)
        else:
            feed.close()
        return asyncio.create_task(self._watch(child, rank, ours, feed, link))

    async def _watch(
        self, child: Child, rank: int, pipes: list[int], feed: Feed, link: Link
    ) -> None:
        over: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        async def relay(stream: int) -> None:
            async for data in output_of(pipes[stream], over):
                await link.send(Output(rank, stream, data))

        relays = asyncio.gather(relay(1), relay(2))
        status = await child.ended
        # While the job is being stopped, what the task started has the grace to save its work.
        if not self.is_terminated:
            child.kill_leftovers()
            over.set_result(status)
        feed.close()
        await relays
        self._tasks.discard(child)
        await link.send(Exit(rank, status))

    def _with_commands(self, path: bytes) -> bytes:
        """A job's `srun` must be Berth's, whatever this node has installed."""
        found = shutil.which("srun", path=os.fsdecode(path))
        if found and is_ours(Path(found)):
            return path
        if not (commands := self.directory / "bin").exists():
            install(commands)
        return b"%b:%b" % (bytes(commands), path)


async def _feed(feeds: list[Feed], data: bytes, link: Link) -> None:
    for feed in feeds:
        feed.write(data)
    for feed in feeds:
        await feed.until_below(_UNREAD_INPUT_BYTES // len(feeds) if len(feeds) > 1 else 0)
    link.post(Taken())


async def _report_failure(error: OSError, rank: int, link: Link) -> None:
    line = f"slurmstepd: error: execve(): {os.fsdecode(error.filename or '')}: {error.strerror}\n"
    await link.send(Output(rank, 2, os.fsencode(line)))
    await link.send(Exit(rank, error.errno or 1))


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
