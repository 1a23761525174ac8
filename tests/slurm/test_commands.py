"""What no real Slurm can vouch for: where Berth differs, and what it adds."""

import json
import os
import pty
import re
import select
import signal
import subprocess

import pytest

from berth.slurm import COMMANDS
from tests.support.processes import wait_until


def test_install_writes_the_commands_and_over_no_other(berth, tmp_path):
    directory = tmp_path / "with space" / "bin"
    assert "export PATH=" in berth.run("slurm", "install", directory).stderr
    berth.run("slurm", "install", directory)
    assert sorted(path.name for path in directory.iterdir()) == sorted(COMMANDS)
    assert subprocess.check_output([directory / "sbatch", "-V"], text=True).startswith(
        "slurm 22.05"
    )

    (real := tmp_path / "squeue").write_text("the real one")
    refused = berth.run("slurm", "install", tmp_path, check=False)
    assert refused.returncode == 1 and "is not Berth's" in refused.stderr
    assert real.read_text() == "the real one" and not (tmp_path / "sbatch").exists()


def test_berth_submit_warns_of_directives(slurm):
    (slurm.cwd / "job.sh").write_text("#!/bin/sh\n#SBATCH --gres=gpu:1\n")
    (slurm.cwd / "plain.sh").write_text("#!/bin/sh\n")
    submit = "python -m berth submit --chdir . -- sh"
    assert "job.sh has #SBATCH lines" in slurm.run(f"{submit} job.sh").stderr
    assert slurm.run(f"{submit} plain.sh").stderr == ""


def test_an_option_that_would_change_the_job_is_refused_by_name(slurm):
    refused = slurm.run("sbatch --reservation=r -L matlab --tmp=1G --wrap true", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert re.findall(r"--(\S+) is not supported", refused.stderr) == [
        "reservation",
        "licenses",
        "tmp",
    ]


def test_an_empty_file_of_nodes_does_not_mean_any_node(slurm):
    refused = slurm.run("echo >hosts; sbatch -F hosts --wrap true", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "hosts names no node" in refused.stderr


def test_any_other_gets_a_warning_and_the_job_is_a_workload(slurm):
    done = slurm.run("sbatch --parsable -W --mail-type=END -o new/%j/out --wrap 'echo ran'")
    job = done.stdout.strip()
    assert done.stderr == "sbatch: warning: --mail-type is ignored: Berth sends no mail\n"
    assert (slurm.cwd / "new" / job / "out").read_text() == "ran\n"
    assert slurm.out(f"python -m berth logs {job}") == "ran"


def test_a_user_can_see_but_not_reach_another_users_job(slurm):
    ada, bob = slurm.through_server("ada"), slurm.through_server("bob")
    job = slurm.out("sbatch --parsable --comment=private --wrap 'touch ready; sleep 100'", env=ada)
    wait_until((slurm.cwd / "ready").exists)
    listing = f"squeue -h -j {job} -o '%u %T %k'"
    for command in f"scancel {job}", f"scancel -f -s TERM {job}", f"scontrol requeue {job}":
        refused = slurm.run(command, env=bob, check=False)
        assert refused.returncode == 1 and "permission denied" in refused.stderr
    assert slurm.out(f"scancel -n wrap; squeue -h --me; {listing}", env=bob) == "ada RUNNING (null)"
    assert slurm.out(f"{listing}; scancel {job}", env=ada) == "ada RUNNING private"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sbatch -d afterok:1?afterok:2 --wrap true", "--dependency with alternatives"),
        ("sbatch -d afterok:999990 --wrap true", "there is no job 999990"),
        ("sbatch -d afterok: --wrap true", "Job dependency problem"),
        ("sbatch -A nobody --wrap true", "--account nobody is no queue: there are main, short"),
        ("sbatch -A short -p nowhere --wrap true", "invalid partition specified: nowhere"),
        ("sbatch --qos=gold --wrap true", "Invalid qos specification"),
        ("sbatch --gres=gpu:h100:1 --wrap true", "no node has the GPU type h100"),
        ("sbatch -C '[a100|v100]' --wrap true", "--constraint with counts or brackets"),
        ("sbatch -C '(a100' --wrap true", "Invalid feature specification"),
        ("sbatch --exclusive=user --wrap true", "--exclusive is not supported"),
        ("sbatch -M other --wrap true", "--clusters is not supported"),
        ("sbatch --cpus --wrap true", "is ambiguous"),
        ("sbatch --test-only -c 100 --wrap true", "too few nodes are large enough"),
        ("sbatch -w 'n[1-999999999]' --wrap true", "Invalid hostlist"),
        ("sbatch -o '~/logs/out' --wrap true", "no shell expands"),
        ("sbatch -x n1,n2 --wrap true", "too few nodes are large enough"),
        ("scancel --me --name=,", "a filter is empty"),
        ("srun --mpi=pmix true", "--mpi is not supported"),
        ("scontrol update JobId=1 TimeLimit=5", "Update of timelimit is not supported"),
        ("printf '#!/bin/sh\\n#SBATCH hetjob\\n' | sbatch", "hetjob is not supported"),
        ("printf '#!/bin/sh\\n#PBS -l nodes=2\\n' | sbatch", "line 2: #PBS lines"),
        ("printf '#!/bin/sh\\n#SBATCH \u2013N 2\\n' | sbatch", "typographic dash"),
        ("printf '#!/bin/sh\\n#SBATCH -J \"a\\n' | sbatch", "line 2: No closing quotation"),
        ("printf '#!/bin/sh\\n' | iconv -t UTF-16 | sbatch", "in UTF-16"),
        ("(echo '#!/bin/sh'; head -c 400000 /dev/urandom | base64) | sbatch", "over 256 KiB"),
    ],
)
def test_what_cannot_be_done_says_why(slurm, command, words):
    refused = slurm.run(command, check=False)
    assert refused.returncode != 0 and words in refused.stderr and "Traceback" not in refused.stderr


@pytest.mark.slow
def test_a_script_may_have_a_byte_order_mark_and_any_bytes(slurm):
    padding = b"# filler\n" * 100_000
    script = b"\xef\xbb\xbf#!/bin/sh\n#SBATCH -o out\n" + padding + b'echo "caf\xe9 $ODD"\n'
    (slurm.cwd / "job.sh").write_bytes(script)
    slurm.run("ODD=$'\\xff' sbatch -W job.sh")
    assert (slurm.cwd / "out").read_bytes() == b"caf\xe9 \xff\n"


@pytest.mark.slow
def test_a_name_cannot_steer_the_terminal(slurm):
    job = slurm.out("sbatch --parsable -H -J $'a\\e[2Jb' --wrap true")
    shown = slurm.out(
        f"squeue -j {job} -o %j; sacct -P -j {job}; scontrol show job {job}; scancel {job}"
    )
    assert "\x1b" not in shown and shown.count("a\\x1b[2Jb") == 3


@pytest.mark.slow
def test_jobs_that_are_submitted_at_once_get_numbers_of_their_own(slurm):
    racing = "for n in $(seq 12); do sbatch --parsable -H -a 0-10 -J race --wrap true & done; wait"
    jobs = slurm.out(racing).split()
    tasks = slurm.out("squeue -h -r -n race -o %A").split()
    assert len(set(jobs)) == 12 and len({*jobs, *tasks}) == 12 + 12 * 11
    assert re.fullmatch(r"\d+_\d+", slurm.out(f"squeue -h -j {tasks[-1]} -o %i"))
    slurm.run("scancel -n race")


@pytest.mark.slow
def test_an_account_chooses_the_queue_and_a_partition_may_be_hardware(slurm):
    job = slurm.out(
        "sbatch --parsable -W -A short -p v100 --nice=5 -o out --wrap 'echo $SLURMD_NODENAME'"
    )
    assert (slurm.cwd / "out").read_text() == "n2\n"
    fields = "Account,Partition,Timelimit,Priority"
    assert slurm.out(f"sacct -nXP -j {job} -r v100 -o {fields}") == "short|v100|00:30:00|-5"


@pytest.mark.slow
def test_other_workloads_are_listed_and_cancelled_by_their_own_ids(slurm):
    slurm.run("python -m berth submit --id native --hold -- true")
    assert slurm.out("squeue -h -j native -o '%i %P %t'") == "native main PD"
    assert slurm.out("scancel native; sacct -nP -j native -o JobID,End").startswith("native|2")


@pytest.mark.slow
def test_a_job_finds_srun_and_the_pool_with_no_variables_and_no_secret(slurm):
    script = 'srun sh -c "squeue -h -j \\$SLURM_JOB_ID -o %T"'
    slurm.run(f"sbatch -W --export=NONE -o out --wrap '{script}'")
    assert (slurm.cwd / "out").read_text() == "RUNNING\n"
    slurm.run("sbatch -W -o out --wrap 'echo ${BERTH_TOKEN-none}'", env=slurm.through_server("ada"))
    assert (slurm.cwd / "out").read_text() == "none\n"


@pytest.mark.slow
@pytest.mark.parametrize(("option", "runs"), [("--requeue", 2), ("--no-requeue", 1)])
def test_a_preempted_gang_gets_sigterm_on_every_node(slurm, option, runs):
    (slurm.cwd / "job.sh").write_text(
        """#!/bin/bash
#SBATCH -N2 -c4
echo run >>runs
task='trap "sleep 1; touch saved$SLURM_PROCID" TERM; sleep 100 & touch on$SLURM_PROCID; wait'
[ -n "$SLURM_RESTART_COUNT" ] || srun bash -c "$task"
"""
    )
    job = slurm.out(f"sbatch --parsable --open-mode=append -o out {option} job.sh")
    wait_until(lambda: len(list(slurm.cwd.glob("on?"))) == 2)
    slurm.run("sbatch -W --qos=urgent -o seen --wrap 'ls saved*'")
    assert (slurm.cwd / "seen").read_text() == "saved0\nsaved1\n"
    state = "COMPLETED" if runs == 2 else "PREEMPTED"
    wait_until(lambda: slurm.out(f"sacct -nXP -j {job} -o State") == state)
    assert (slurm.cwd / "runs").read_text() == "run\n" * runs
    assert "DUE TO PREEMPTION" in (slurm.cwd / "out").read_text()


@pytest.mark.slow
def test_a_gang_can_be_requeued_and_held_from_outside(slurm):
    job = slurm.out("sbatch --parsable -N2 --wrap 'srun sh -c \"echo on >>on; sleep 100\"'")
    wait_until(lambda: slurm.out("cat on | wc -l") == "2")
    slurm.run(f"scontrol requeuehold {job}")
    wait_until(lambda: slurm.out(f"squeue -h -j {job} -o %r") == "JobHeldUser")
    slurm.run(f"scontrol release {job}")
    wait_until(lambda: slurm.out("cat on | wc -l") == "4")
    assert "Restarts=1" in slurm.out(f"scontrol show job {job}; scancel {job}")


@pytest.mark.slow
def test_srun_passes_on_every_byte_and_cancels_its_job_when_interrupted(slurm):
    (slurm.cwd / "data").write_bytes(data := bytes(range(256)) * 100)
    slurm.run("srun -Q sh -c 'tee /dev/stderr' <data >out 2>err", env=slurm.through_server())
    assert (slurm.cwd / "out").read_bytes() == (slurm.cwd / "err").read_bytes() == data

    command = ["srun", "-J", "cut", "sh", "-c", "echo started; sleep 100"]
    with subprocess.Popen(command, env=slurm.env, stdout=subprocess.PIPE) as srun:
        assert srun.stdout.readline() == b"started\n"
        srun.send_signal(signal.SIGINT)
    assert srun.returncode == 130
    wait_until(lambda: slurm.out("sacct -nXP --name cut -o State").startswith("CANCELLED"))


@pytest.mark.slow
def test_srun_gives_a_shell_a_terminal(slurm):
    ours, theirs = pty.openpty()
    command = ["srun", "--pty", "--gres=gpu:1", "sh"]
    with subprocess.Popen(command, env=slurm.env, stdin=theirs, stdout=theirs) as srun:
        os.write(ours, b'test -t 0 && echo "gpu $CUDA_VISIBLE_DEVICES"; exit 5\n')
        srun.wait(60)
    shown = b""
    while select.select([ours], [], [], 0)[0]:
        shown += os.read(ours, 4096)
    assert srun.returncode == 5 and b"gpu 0" in shown


@pytest.mark.slow
def test_a_short_job_is_done_before_a_signal_that_is_due_at_its_start(slurm):
    slurm.run("sbatch -W --time=1 --signal=USR2@90 --wrap 'srun sleep 4'")
    assert slurm.out("cat slurm-*.out") == ""


@pytest.mark.slow
def test_a_job_talks_to_nobody_who_lacks_its_secret(slurm):
    script = "cp $BERTH_SLURM_JOB copy; mv copy contact; until [ -e go ]; do sleep 0.1; done"
    slurm.run(f"sbatch -o out --wrap '{script}; srun echo ran'")
    wait_until((slurm.cwd / "contact").exists)
    contact = json.loads((slurm.cwd / "contact").read_text())
    assert contact["address"][0] == "127.0.0.1"
    (slurm.cwd / "guess").write_text(json.dumps(contact | {"secret": "0" * 32}))
    refused = slurm.run("BERTH_SLURM_JOB=guess SLURM_JOB_ID=1 srun touch reached", check=False)
    assert "cannot reach job" in refused.stderr and not (slurm.cwd / "reached").exists()
    (slurm.cwd / "go").touch()
    wait_until(lambda: (slurm.cwd / "out").read_text() == "ran\n")
