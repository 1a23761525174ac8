"""A cgroup for each pod, under version 2 or version 1, inside the agent's own."""

import errno
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from berth.agent.host.container import read_words
from berth.agent.runner import device_filter
from berth.agent.runner.order import Limits
from berth.model.errors import BerthError

# Version 2 has one hierarchy for all controllers, which goes by this name here.
UNIFIED = "unified"
_NEEDED = ("memory", "cpu", "pids")
_OPTIONAL_IN_V1 = ("cpuacct", "devices")
_PERIOD_MICROS = 100_000
_LEAST_QUOTA_MICROS = 1000
_REMOVE_SECONDS = 1.0
_ADVICE = (
    "Run the agent as root, or in a cgroup that is delegated to it, as under "
    "`systemd-run --user --scope -p Delegate=yes berth ...`"
)


def claim_parents(given: str | None = None, root: Path = Path("/")) -> dict[str, Path]:
    """Where the pods' cgroups go, by controller: in the cgroup `given`, or in this process's."""
    mount = root / "sys/fs/cgroup"
    try:
        own: dict[str, str] = {}
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own |= dict.fromkeys(controllers.split(","), given or path)
        if "memory" in own:
            parents = {name: _inside(mount / name, own[name]) for name in own.keys() - {""}}
            _require(parents)
            return {name: parents[name] for name in (*_NEEDED, *_OPTIONAL_IN_V1) if name in parents}
        parent = _inside(mount, own.get("", "/"))
        _require((parent / "cgroup.controllers").read_text().split())
        _enable_controllers(parent, is_ours=given is not None)
        return {UNIFIED: parent}
    except OSError as error:
        raise cannot_enforce(str(error)) from None


def cannot_enforce(cause: str) -> BerthError:
    return BerthError(f"--enforce cannot make cgroups here: {cause}. {_ADVICE}.")


def _inside(mount: Path, path: str) -> Path:
    """A container may have its own cgroup mounted as the top one, and still see the whole path."""
    inside = mount / path.lstrip("/")
    is_top = not inside.exists() and str(os.getpid()) in read_words(mount / "cgroup.procs")
    return mount if is_top and not (mount / "cgroup.controllers").exists() else inside


def _require(controllers: Iterable[str]) -> None:
    if missing := [name for name in _NEEDED if name not in controllers]:
        raise cannot_enforce(f"its cgroup has no {' or '.join(missing)} controller")


def _enable_controllers(parent: Path, *, is_ours: bool) -> None:
    """Only a cgroup with no processes of its own can have limits in its children."""
    control, wanted = parent / "cgroup.subtree_control", " ".join(f"+{name}" for name in _NEEDED)
    try:
        control.write_text(wanted)
        return
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    me = psutil.Process()
    family = {str(process.pid) for process in (me, *me.children(recursive=True))}
    members = read_words(parent / "cgroup.procs")
    if not is_ours and not family.issuperset(members):
        raise cannot_enforce(f"other processes share its cgroup {parent}")
    (parent / "agent").mkdir(exist_ok=True)
    for pid in members:
        with suppress(ProcessLookupError):
            (parent / "agent/cgroup.procs").write_text(pid)
    control.write_text(wanted)


class PodCgroup:
    def __init__(self, directories: dict[str, str]) -> None:
        self._by_controller = {name: Path(path) for name, path in directories.items()}
        self._unified = self._by_controller.get(UNIFIED)
        # Two controllers may share a hierarchy, under two names for it.
        self._all = list(dict.fromkeys(self._by_controller.values()))

    def create(self, limits: Limits) -> None:
        for directory in self._all:
            directory.mkdir(exist_ok=True)
        quota = limits.milli_cpus and max(
            _LEAST_QUOTA_MICROS, limits.milli_cpus * _PERIOD_MICROS // 1000
        )
        self._set("pids", "pids.max", limits.pids)
        if self._unified:
            self._limit_v2(self._unified, limits, quota)
        else:
            self._limit_v1(limits, quota)

    def _limit_v2(self, directory: Path, limits: Limits, quota: int | None) -> None:
        if limits.memory_bytes:
            self._set("memory", "memory.max", limits.memory_bytes)
            with suppress(FileNotFoundError):  # The kernel does not count swap.
                self._set("memory", "memory.swap.max", 0)
        if quota:
            self._set("cpu", "cpu.max", f"{quota} {_PERIOD_MICROS}")
        with suppress(FileNotFoundError):
            self._set("memory", "memory.oom.group", 1)
        if limits.denied_gpus:
            device_filter.deny_gpus(directory, limits.denied_gpus)

    def _limit_v1(self, limits: Limits, quota: int | None) -> None:
        if limits.memory_bytes:
            self._set("memory", "memory.limit_in_bytes", limits.memory_bytes)
            self._set("memory", "memory.swappiness", 0)
            with suppress(FileNotFoundError):
                self._set("memory", "memory.memsw.limit_in_bytes", limits.memory_bytes)
        if quota:
            self._set("cpu", "cpu.cfs_period_us", _PERIOD_MICROS)
            try:
                self._set("cpu", "cpu.cfs_quota_us", quota)
            except OSError as error:
                if error.errno != errno.EINVAL:  # The parent's quota is lower, and holds.
                    raise
        for minor in limits.denied_gpus:
            self._set("devices", "devices.deny", f"c {device_filter.NVIDIA_MAJOR}:{minor} rwm")

    def join(self) -> None:
        """Move this process in, which must have one thread."""
        # Under version 1, moving only a thread spares a lock that takes milliseconds to get.
        for directory in self._all:
            _write(directory / ("cgroup.procs" if self._unified else "tasks"), 0)

    def ran_out_of_memory(self) -> bool:
        name = "memory.events" if self._unified else "memory.oom_control"
        return bool(self._field("memory", name, "oom_kill"))

    def peak_bytes(self) -> int | None:
        """None under version 2 before Linux 5.19."""
        name = "memory.peak" if self._unified else "memory.max_usage_in_bytes"
        return next(map(int, self._read("memory", name)), None)

    def cpu_seconds(self) -> float | None:
        if self._unified:
            return self._field("cpu", "cpu.stat", "usage_usec") / 1e6
        return next((int(nanos) / 1e9 for nanos in self._read("cpuacct", "cpuacct.usage")), None)

    def members(self) -> list[int]:
        return [pid for pid in map(int, self._read("pids", "cgroup.procs")) if pid]

    def kill(self) -> None:
        with suppress(OSError):
            self._set("pids", "pids.max", 0)  # No fork outruns the signals.
        for pid in self.members():
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    def remove(self) -> None:
        give_up = time.monotonic() + _REMOVE_SECONDS
        for directory in self._all:
            while not _removed(directory) and time.monotonic() < give_up:
                self.kill()
                time.sleep(0.01)

    def _directory(self, controller: str) -> Path | None:
        return self._unified or self._by_controller.get(controller)

    def _set(self, controller: str, name: str, value: object) -> None:
        if (directory := self._directory(controller)) is None:
            raise OSError(f"the kernel has no {controller} controller")
        _write(directory / name, value)

    def _read(self, controller: str, name: str) -> list[str]:
        directory = self._directory(controller)
        return read_words(directory / name) if directory else []

    def _field(self, controller: str, name: str, key: str) -> int:
        words = self._read(controller, name)
        return int(words[words.index(key) + 1]) if key in words else 0


def _write(path: Path, value: object) -> None:
    file = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(file, str(value).encode())
    finally:
        os.close(file)


def _removed(directory: Path) -> bool:
    """With the cgroups that the pod has made inside it."""
    try:
        for inner, _, _ in os.walk(directory, topdown=False):
            Path(inner).rmdir()
    except OSError as error:
        return error.errno != errno.EBUSY
    return True
