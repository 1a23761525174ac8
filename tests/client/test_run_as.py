"""`--run-as submitter`. The accounts exist only in the agent's own mount namespace."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from berth import BerthError
from berth.agent.runner.directories import open_to_users
from berth.client.output.job_files import JobDirectory
from tests.client.support import is_alive, output_of, shell, words
from tests.support.output import Asker
from tests.support.processes import eventually

pytestmark = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode != 0,
    reason="It needs root, and mount namespaces.",
)

ANN, BOB, LAB = 47_001, 47_002, 47_100
WITH_ACCOUNTS = (
    'mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group && umask 077 '
    '&& exec "$@"'
)


@pytest.fixture
def place():
    """A directory that every user can enter, which pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="berth-users-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture
def root(place, desk, berth):
    accounts = ["root:x:0:0::/root:/bin/sh", "www:x:33:33::/:/bin/sh"]
    accounts.append("nobody:x:65534:65534::/:/bin/sh")
    for name, uid in (("ann", ANN), ("bob", BOB)):
        accounts.append(f"{name}:x:{uid}:{uid}::{place / name}:/bin/bash")
        (place / name).mkdir(0o700)
        os.chown(place / name, uid, uid)
    (place / "passwd").write_text("\n".join(accounts) + "\n")
    (place / "group").write_text(f"lab:x:{LAB}:ann\n")
    options = ("--run", "--run-as", "submitter", "--node", "n1", "--work-dir", place / "agent")
    command = ["unshare", "--mount", "sh", "-c", WITH_ACCOUNTS, place]
    command += berth.command("agent", *options)
    agent = berth.spawn(command, env=berth.environment(desk.bus))
    yield place / "agent"
    agent.stop()


def run_as(uid, *command):
    return subprocess.run(command, user=uid, group=uid, extra_groups=[], capture_output=True)


async def test_a_job_has_its_users_ids_home_and_files(desk, root, place):
    script = "echo $(id -u) $(id -ru) $(id -G) $HOME $USER; touch $HOME/made; echo e > /dev/stderr"
    await desk.admit("a", payload=shell(script), user="ann")
    await desk.admit("b", payload=shell("echo b", output=f"{place}/bob/logs/%j"), user="bob")
    assert (await desk.ending("a"))["exitCode"] == (await desk.ending("b"))["exitCode"] == 0
    assert output_of(root, "a") == f"{ANN} {ANN} {ANN} {LAB} {place}/ann ann\ne\n"
    job = JobDirectory.of(root, "a")
    owned = {job.work: ANN, place / "ann/made": ANN, place / "bob/logs": BOB}
    owned[place / "bob/logs/b"] = BOB
    assert {path: path.stat().st_uid for path in owned} == owned
    assert run_as(ANN, "cat", job.pod(1, 0).log, job.pod(1, 0).status_file).returncode == 0


async def test_two_users_jobs_cannot_read_or_signal_each_other(desk, root):
    job = JobDirectory.of(root, "ann")
    script = "umask 0; echo private | tee notes; echo $$ $PPID > pids; exec sleep 600"
    await desk.admit("ann", payload=shell(script), user="ann")
    pid, supervisor = await eventually(lambda: words(job.work / "pids"))
    tries = [f"cat {path}" for path in (job.work / "notes", job.pod(1, 0).log)]
    tries += [f"cat /proc/{pid}/environ", f"kill -0 {pid}"]
    nobody_may = [f"cat {root}/ledger.db", f"kill -0 {supervisor}"]
    nobody_may.append(f"test -w {job.pod(1, 0).control_pipe}")
    script = "\n".join(f"{each} >/dev/null 2>&1; echo $?" for each in tries + nobody_may)
    for user in ("ann", "bob"):
        await desk.admit(f"as-{user}", payload=shell(script), user=user)
        await desk.ending(f"as-{user}")
    assert output_of(root, "as-ann").split() == list("0000111")
    assert output_of(root, "as-bob").split() == list("1111111")
    assert is_alive(pid)

    # The next user of an id gets nothing that the last one left.
    await desk.admit("ann", 2, shell("ls -A"), user="bob")
    assert (await desk.ending("ann", 2))["exitCode"] == 0 and output_of(root, "ann") == ""


async def test_no_job_runs_as_root_a_system_account_or_nobody_in_particular(desk, root):
    causes = dict.fromkeys(["root", "www", "nobody"], "is a system account")
    causes |= dict.fromkeys(["eve", "0", "a\0"], "has no account") | {None: "has no `user`"}
    for number, (user, cause) in enumerate(causes.items()):
        await desk.admit(f"j{number}", payload=shell("true"), user=user)
        ending = await desk.ending(f"j{number}")
        assert cause in ending["message"] and "reason" not in ending
    assert not list(root.glob("jobs/*"))


async def test_nothing_is_opened_or_created_as_root_on_a_users_say(desk, root, place):
    (place / "roots").write_text("untouched")
    (place / "roots").chmod(0o700)
    (place / "ann/link").symlink_to(place / "roots")
    payloads = [shell("echo x", output=f"{place}/{path}") for path in ("ann/link", "new/out")]
    payloads += [shell("echo x", error=f"{place}/bob/err"), shell("ls", chdir=f"{place}/bob")]
    payloads.append({"command": [f"{place}/roots"]})
    for number, payload in enumerate(payloads):
        await desk.admit(f"j{number}", payload=payload, user="ann")
        ending = await desk.ending(f"j{number}")
        assert ending["exitCode"] == 126 and "Permission denied" in ending["message"]
    assert (place / "roots").read_text() == "untouched"
    assert not (place / "new").exists() and not any((place / "bob").iterdir())


async def test_a_named_file_is_served_only_if_its_user_could_read_it(desk, root, place):
    for name, mode in ("lab", 0o770), ("closed", 0o700):
        (place / name).mkdir()
        (place / name).chmod(mode)
    os.chown(place / "lab", 0, LAB)
    for path, uid in ("closed/roots", 0), ("bob/notes", BOB), ("closed/anns", ANN):
        (place / path).write_text("secret")
        os.chown(place / path, uid, uid)
    async with Asker.open(desk.log, "n1") as asker:

        async def answer(id, script, output):
            job = await desk.admit(id, payload=shell(script, output=output), user="ann")
            await desk.ending(id)
            found = await asker.ask(job, file=1)
            return found["state"], found["data"]

        for number, path in enumerate(["closed/roots", "bob/notes", "closed/anns"]):
            assert await answer(f"j{number}", f"ln -sf {place / path} o", "o") == ("Refused", b"")
        assert await answer("here", "echo a", "o") == ("Ended", b"a\n")
        assert await answer("shared", "echo b", f"{place}/lab/o") == ("Ended", b"b\n")


def test_a_work_directory_that_a_user_could_change_is_refused(place):
    os.chown(place, ANN, ANN)
    with pytest.raises(BerthError, match="belongs to another user than root"):
        open_to_users(place / "agent")
