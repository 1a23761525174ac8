"""Keeping a cgroup of version 2 from GPUs, which takes a BPF program that the kernel asks."""

import ctypes
import errno
import os
import struct
from collections.abc import Sequence
from pathlib import Path

NVIDIA_MAJOR = 195

# From the kernel's <linux/bpf.h> and <asm/unistd.h>.
_SYS_BPF = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _MOVE, _JUMP_IF_EQUAL, _JUMP_UNLESS_EQUAL, _EXIT = (
    0x61, 0x57, 0xB7, 0x15, 0x55, 0x95,
)  # fmt: skip


def deny_gpus(cgroup: Path, minors: Sequence[int]) -> None:
    """The filter goes when the cgroup does. Raises `OSError`, as it does for all but root."""
    code = _program(minors)
    instructions, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"")
    addresses = map(ctypes.addressof, (instructions, licence))
    load = struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code) // 8, *addresses)
    with os.fdopen(_bpf(_PROG_LOAD, load), "rb", buffering=0) as program:
        target = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        try:
            attach = target, program.fileno(), _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI
            _bpf(_PROG_ATTACH, struct.pack("IIII", *attach))
        finally:
            os.close(target)


def _program(minors: Sequence[int]) -> bytes:
    """Register 1 points to the device's type, major and minor. Register 0 is 1 to allow."""
    count = len(minors)
    # The operation, its target and source registers, how far to jump or look, and a constant.
    steps = [
        (_LOAD_WORD, 2, 1, 0, 0),
        (_AND, 2, 0, 0, 0xFFFF),
        (_JUMP_UNLESS_EQUAL, 2, 0, count + 3, _CHARACTER_DEVICE),
        (_LOAD_WORD, 2, 1, 4, 0),
        (_JUMP_UNLESS_EQUAL, 2, 0, count + 1, NVIDIA_MAJOR),
        (_LOAD_WORD, 2, 1, 8, 0),
        *((_JUMP_IF_EQUAL, 2, 0, count - i + 1, minor) for i, minor in enumerate(minors)),
        (_MOVE, 0, 0, 0, 1),
        (_EXIT, 0, 0, 0, 0),
        (_MOVE, 0, 0, 0, 0),
        (_EXIT, 0, 0, 0, 0),
    ]
    return b"".join(
        struct.pack("<BBhi", operation, source << 4 | target, offset, constant)
        for operation, target, source, offset, constant in steps
    )


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _SYS_BPF.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, "no device filter is known for this processor")
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    result: int = syscall(ctypes.c_long(number), command, attributes, len(attributes))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot filter devices: {os.strerror(code)}")
    return result
