"""Usage: scontrol [-o] COMMAND

show job|node|partition [NAME]    show config    ping
show hostnames|hostlist|hostlistsorted [NODES]
hold|release|requeue|requeuehold JOBS
update JobId=JOB Priority=N|Nice=N
update NodeName=NODES State=DRAIN|DOWN|RESUME [Reason=TEXT]
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from berth.model.charsets import decode_text
from berth.model.text import natural_order, plain
from berth.slurm.arguments import Grammar, entries, parse, tells_of_itself
from berth.slurm.hostlist import compress, expand
from berth.slurm.ids import workload_ids
from berth.slurm.terminal import SlurmError, note

_GRAMMAR = Grammar("h|help a|all M|clusters= d|details hide local o|oneliner Q|quiet")
_COMMANDS = "show hold uhold release requeue requeuehold update ping version help"
_NOT_SUPPORTED = "suspend resume top notify reconfigure create delete write listpids shutdown"
_ENTITIES = "jobs nodes partitions config hostnames hostlist hostlistsorted reservations licenses"


def main(words: list[str]) -> int:
    arguments = parse(_GRAMMAR, words)
    given, *rest = arguments.rest or ["help"]
    command = _completed(given, [*_COMMANDS.split(), *_NOT_SUPPORTED.split()], "keyword")
    if tells_of_itself(arguments.options | {command: ""}, __doc__):
        return 0
    if command in _NOT_SUPPORTED.split():
        raise SlurmError(f"{command} is not supported: `scontrol --help` lists what is")
    if not rest and command != "ping":
        raise SlurmError(f"too few arguments for keyword:{command}", is_bare=True)
    if command == "show":
        return _show(rest, one_line="oneliner" in arguments.options)
    jobs = [re.sub("(?i)^job(id)?=", "", job) for job in entries(rest)]
    if command == "requeue" and _requeued_own(jobs):
        return 0
    from berth.slurm import control
    from berth.slurm.listing import showing
    from berth.slurm.pool import on_pool

    if command == "ping":
        return on_pool(showing.ping)
    if command == "update":
        settings = {name.lower(): v for name, _, v in (word.partition("=") for word in rest)}
        return on_pool(lambda pool: control.update(pool, settings))
    if command.startswith("requeue"):
        return on_pool(lambda pool: control.requeue(pool, jobs, holds=command == "requeuehold"))
    return on_pool(lambda pool: control.hold(pool, jobs, held=command != "release"))


def _show(words: list[str], *, one_line: bool) -> int:
    given, _, value = words[0].partition("=")
    what = _completed(
        re.sub("(?i)(?<=job)id|(?<=node)name|(?<=partition)name", "", given),
        _ENTITIES.split(),
        "entity",
    )
    name = value or next(iter(words[1:]), None)
    if what.startswith("host"):
        return _show_hosts(what, name)
    if what in ("reservations", "licenses"):
        print(f"No {what} in the system")
        return 0
    from berth.slurm.listing import showing
    from berth.slurm.pool import on_pool

    return on_pool(lambda pool: showing.show(pool, what, name, one_line=one_line))


def _show_hosts(what: str, text: str | None) -> int:
    text = text or os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
    names = expand(decode_text(Path(text).read_bytes(), text) if text.startswith("/") else text)
    if not names:
        note("error: host list is empty")
    elif what == "hostnames":
        print("\n".join(map(plain, names)))
    else:
        print(plain(compress(sorted(names, key=natural_order) if "sorted" in what else names)))
    return 0


def _requeued_own(jobs: list[str]) -> bool:
    """A job needs no access to the pool to requeue itself."""
    import asyncio

    from berth.slurm.job.contact import own_job, requeue

    job = own_job()
    if job is None or len(jobs) > 1 or workload_ids(jobs[0]) != workload_ids(job.identity.shown):
        return False
    asyncio.run(requeue(job))
    return True


def _completed(given: str, known: Iterable[str], kind: str) -> str:
    """A word may be cut short."""
    for word in known:
        if given and word.startswith(given.lower()):
            return word
    raise SlurmError(f"invalid {kind}: {given[:60]}", is_bare=True)
