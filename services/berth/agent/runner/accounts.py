"""Whose account a job may run under."""

import os
import pwd
import re
from contextlib import suppress
from pathlib import Path

from berth.agent.runner.order import Account
from berth.client.execution.attempt import WorkFailed

NOBODY = Account("nobody", 65_534, 65_534, [], "/", "/bin/false")

_FIRST_HUMAN_UID = 1000
# systemd's dynamic service users, and `nobody` in 16 and in 32 bits.
_SYSTEM_UIDS = (range(61_184, 65_536), range((1 << 32) - 2, 1 << 32))


def account_of(user: str | None) -> Account:
    """It asks the name service, which may hang."""
    if user is None:
        raise WorkFailed("this node runs jobs as their submitters, and the workload has no `user`")
    try:
        entry = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise WorkFailed(f"this node has no account {user!r} to run the job under") from None
    uid = entry.pw_uid
    if uid < _first_human_uid() or any(uid in uids for uids in _SYSTEM_UIDS):
        raise WorkFailed(
            f"{user!r} is a system account (uid {uid}), and jobs never run under one: "
            "submit as yourself"
        )
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    return Account(entry.pw_name, uid, entry.pw_gid, groups, entry.pw_dir, entry.pw_shell)


def _first_human_uid() -> int:
    with suppress(OSError):
        settings = Path("/etc/login.defs").read_bytes()
        if found := re.search(rb"^\s*UID_MIN\s+(\d+)", settings, re.MULTILINE):
            return max(1, int(found[1]))
    return _FIRST_HUMAN_UID
