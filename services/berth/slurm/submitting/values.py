"""The values of options. What cannot be read is refused by the option's name."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from berth.model.charsets import decode_text
from berth.model.durations import clock_millis
from berth.model.resources import NVIDIA_GPU
from berth.slurm import hostlist
from berth.slurm.arguments import Options, entries
from berth.slurm.job.spec import EarlySignal, TaskShape
from berth.slurm.signals import signal_number
from berth.slurm.terminal import SlurmError, invalid, note

T = TypeVar("T")

_COUNT = re.compile(r"([0-9]{1,9})([kK]?)")
_SIGNAL = re.compile(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", re.IGNORECASE)
_SIGNAL_SECONDS = 60


class Devices(NamedTuple):
    name: str
    type: str | None
    amount: int

    @property
    def is_gpu(self) -> bool:
        return self.name in ("gpu", NVIDIA_GPU)


def read(options: Options, name: str, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(options[name]) if name in options else None
    except ValueError as error:
        raise invalid(name, options[name], str(error)) from None


def count(options: Options, name: str) -> int | None:
    if name not in options:
        return None
    if not (found := _count(options[name])):
        raise SlurmError(f'Invalid numeric value "{options[name][:40]}" for --{name}.')
    return found


def _count(text: str) -> int | None:
    match = _COUNT.fullmatch(text.strip())
    return int(match[1]) * (1024 if match[2] else 1) if match else None


def integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text.strip()):
        raise ValueError("write a whole number")
    return int(text)


def time_limit(text: str) -> int | None:
    """Seconds, rounded up to a minute as Slurm does. None is no limit."""
    if text.strip().upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    if (millis := clock_millis(text.strip())) is None:
        raise ValueError("write it like 30 for minutes, 01:30:00 or 2-12")
    return -(-millis // 60_000) * 60 or None


def early_signal(text: str) -> EarlySignal:
    if not (match := _SIGNAL.fullmatch(text.strip())):
        raise ValueError("write it like USR1@90, or B:USR1@90 for the script itself")
    seconds, to_script = int(match[3] or _SIGNAL_SECONDS), "B" in (match[1] or "").upper()
    return EarlySignal(number=signal_number(match[2]), seconds=seconds, to_script=to_script)


def appends(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise ValueError("write `append` or `truncate`")
    return text[0].lower() == "a"


def gres(text: str) -> list[Devices]:
    """Read `gpu`, `gpu:2` or `gpu:a100:2`, and others like them after commas."""
    found = []
    for entry in () if text.lower() == "none" else entries([text]):
        name, *rest = re.sub(r"^gres[:/]", "", entry).replace("=", ":").split(":")
        amount = _count(rest[-1]) if rest else None
        kind = rest if amount is None else rest[:-1]
        if len(kind) > 1 or not all([name, *kind]):
            raise ValueError("write it like gpu:2 or gpu:a100:2")
        found.append(Devices(name, kind[0] if kind else None, 1 if amount is None else amount))
    return found


def gpus(text: str) -> Devices:
    """Read `2` or `a100:2`."""
    kind, _, number = text.strip().removeprefix("gpu:").rpartition(":")
    if (amount := _count(number)) is None or "," in kind:
        raise ValueError("write it like 2 or a100:2")
    return Devices("gpu", kind or None, amount)


def gpus_per_node(options: Options) -> Devices | None:
    listed = [each for each in read(options, "gres", gres) or () if each.is_gpu]
    if listed[1:]:
        raise SlurmError("--gres with several types of GPU is not supported: ask for one type")
    return read(options, "gpus-per-node", gpus) or next(iter(listed), None)


def task_shape(options: Options) -> TaskShape:
    per_task = read(options, "gpus-per-task", gpus)
    return TaskShape(
        tasks=count(options, "ntasks"),
        tasks_per_node=count(options, "ntasks-per-node"),
        cpus_per_task=count(options, "cpus-per-task"),
        gpus_per_task=(per_task.amount or None) if per_task else None,
        tasks_per_gpu=count(options, "ntasks-per-gpu"),
    )


def fewer_nodes(tasks: int, nodes: int) -> None:
    note(f"Warning: can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}")


def node_names(options: Options, name: str) -> list[str]:
    """With a slash, the value is a file that lists them."""
    text = options.get(name, "")
    is_file = name == "nodelist" and "nodefile" in options
    if is_file or "/" in text:
        path = Path(options["nodefile"] if is_file else text)
        text = decode_text(path.read_bytes(), path)
        if name == "nodelist" and not hostlist.expand(text):
            raise SlurmError(f"{path} names no node: list some, or leave out the option")
    return list(dict.fromkeys(hostlist.expand(text)))
