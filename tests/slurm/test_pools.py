"""Slurm's commands in pools of other kinds."""

import pytest

from tests.slurm.cluster import CONFIG, Cluster
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


def test_on_kafka(berth, kafka_bus, tmp_path):
    slurm = Cluster(berth, kafka_bus, tmp_path)
    script = "srun sh -c 'trap \"echo heard; exit 0\" USR1; echo on >>on; sleep 100 & wait'"
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    job = slurm.out("sbatch --parsable -N2 -t 5 -o out job.sh")
    wait_until(lambda: slurm.out("cat on | wc -l") == "2")
    assert slurm.out("squeue -h -o '%i %T %N %l'") == f"{job} RUNNING n[1-2] 5:00"
    slurm.run(f"scancel -s USR1 {job}")
    wait_until(lambda: slurm.out("sacct -nXP -o State,Timelimit") == "COMPLETED|00:05:00")
    assert (tmp_path / "out").read_text() == "heard\nheard\n"
    assert slurm.out("srun -Q rev", input="abc\n") == "cba"
    assert len(slurm.run("sbatch -A nobody --wrap true", check=False).stderr.splitlines()) == 2


def test_a_job_past_its_queues_limit_is_warned_and_then_times_out(berth, embedded_bus, tmp_path):
    config = CONFIG | {"queues": {"default": {"maxRuntimeSeconds": 12}}}
    slurm = Cluster(berth, embedded_bus, tmp_path, config)
    script = "trap 'echo warned' USR1; sleep 100 & wait; wait"
    done = slurm.run(f'sbatch -W --signal=B:USR1@9 -o out --wrap "{script}"', check=False)
    warned, ended = (tmp_path / "out").read_text().splitlines()
    assert (done.returncode, warned) == (1, "warned") and "DUE TO TIME LIMIT" in ended
    assert slurm.out("sacct -nP -o State,ExitCode").split() == ["TIMEOUT|0:0", "CANCELLED|0:15"]


def test_limits_and_budgets_have_slurms_reasons(berth, embedded_bus, tmp_path):
    limits = {"perUser": {"maxRunning": 1}, "budget": {"hours": {"cpu": 2}}}
    config = CONFIG | {"queues": {"default": limits | {"defaultRuntimeSeconds": 600}}}
    slurm = Cluster(berth, embedded_bus, tmp_path, config)
    costly = slurm.out("sbatch --parsable -t 3:00:00 --wrap true")
    assert slurm.out(f"squeue -h -j {costly} -o %r") == "AssocGrpBillingMinutes"
    slurm.run("sbatch --wrap 'sleep 100'")
    second = slurm.out("sbatch --parsable --wrap true")
    assert slurm.out(f"squeue -h -j {second} -o %r") == "QOSMaxJobsPerUserLimit"


def test_a_tenant_has_plain_numbers(berth, embedded_bus, tmp_path):
    config = CONFIG | {"queues": {"default": {"tenant": "lab"}}}
    slurm = Cluster(berth, embedded_bus, tmp_path, config)
    slurm.env["BERTH_TENANT"] = "lab"
    first = slurm.out("sbatch --parsable -H -a 1-2 --wrap 'echo $SLURM_ARRAY_JOB_ID'")
    assert slurm.out("squeue -h -o %i") == f"{first}_[1-2]"
    slurm.run(f"scontrol release {first}; sbatch -W -d afterok:{first} --wrap true")
    assert slurm.out(f"cat slurm-{first}_2.out") == first
    assert slurm.out(f"sacct -nXP -j {first}_1 -o JobID,State") == f"{first}_1|COMPLETED"


def test_a_job_goes_on_through_a_restart_of_its_agent(berth, embedded_bus, tmp_path):
    slurm = Cluster(berth, embedded_bus, tmp_path, node_options=["--keep-jobs"])
    script = "trap 'echo heard; exit 0' USR1; touch ready; sleep 100 & wait"
    job = slurm.out(f'sbatch --parsable -w n2 -o out --wrap "{script}"')
    wait_until((tmp_path / "ready").exists)
    slurm.second.stop()
    berth.spawn(slurm.second.args, env=slurm.env).wait_for("took over")
    slurm.run(f"scancel -b -s USR1 {job}")
    wait_until(lambda: slurm.out(f"sacct -nXP -j {job} -o State,Restarts") == "COMPLETED|0")
    assert (tmp_path / "out").read_text() == "heard\n"


def test_with_no_scheduler_nothing_is_submitted(berth, embedded_bus, tmp_path):
    slurm = Cluster(berth, embedded_bus, tmp_path)
    slurm.server.process.stop()
    refused = slurm.run("sbatch --wrap true", check=False)
    assert (refused.returncode, refused.stdout) == (1, "") and "no scheduler" in refused.stderr
    berth.spawn(slurm.server.process.args, env=slurm.env)
    job = slurm.out("sbatch --parsable --hold --wrap true")
    assert slurm.out("squeue -h -t all -o %i") == job


def test_a_gang_that_loses_a_node_runs_again(berth, embedded_bus, tmp_path):
    slurm = Cluster(berth, embedded_bus, tmp_path)
    task = 'echo on >>on; [ -n "$SLURM_RESTART_COUNT" ] || sleep 100'
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\nsrun --kill-on-bad-exit sh -c '{task}'\n")
    job = slurm.out("sbatch --parsable -N2 job.sh")
    wait_until(lambda: slurm.out("cat on | wc -l") == "2")
    slurm.second.stop()
    berth.spawn(slurm.second.args, env=slurm.env)
    wait_until(lambda: slurm.out(f"sacct -nXP -j {job} -o State,Restarts") == "COMPLETED|1")
    assert slurm.out("cat on | wc -l") == "4"


def test_the_only_queue_is_the_default_and_its_quota_can_refuse(berth, embedded_bus, tmp_path):
    queue = {"quotas": [{"flavor": "any", "nominal": {"cpu": 2}}]}
    config = CONFIG | {"flavors": {"any": {}}, "queues": {"lab": queue}}
    slurm = Cluster(berth, embedded_bus, tmp_path, config)
    assert slurm.out("sinfo -h -o %P; srun -Q printenv SLURM_JOB_PARTITION") == "lab*\nlab"
    refused = slurm.run("sbatch -c3 --wrap true", check=False)
    assert refused.returncode == 1 and "more than its queue could ever have" in refused.stderr
    assert slurm.out("squeue -h") == ""


def test_a_refusal_has_its_cause_whatever_the_names_are(berth, embedded_bus, tmp_path):
    """The alias is as a LocalQueue in Kueue's manifests gives it."""
    queue = {"quotas": [{"flavor": "any", "nominal": {"cpu": 2}}], "aliases": ["default/team"]}
    queue |= {"tenant": "node-lab", "maxPriority": 5, "maxRuntimeSeconds": 600}
    config = CONFIG | {"flavors": {"any": {}}, "queues": {"maxRuntime": queue}}
    slurm = Cluster(berth, embedded_bus, tmp_path, config)
    slurm.env["BERTH_TENANT"] = "node-lab"
    for options, verdict in {
        "-c3": "more than its queue could ever have",
        "-t 11": "Requested time limit is invalid",
        "--priority 6": "Access/permission denied",
    }.items():
        assert verdict in slurm.run(f"sbatch -A team {options} --wrap true", check=False).stderr
    assert slurm.out("squeue -h; sinfo -h -p team -o %R") == "maxRuntime"
    assert slurm.out("sacctmgr -nP list accounts").split() == ["maxRuntime", "team"]
