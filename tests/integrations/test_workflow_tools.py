"""Workflow tools from PyPI, with their ordinary Slurm settings, on Slurm's commands."""

import json
import os
from pathlib import Path
from textwrap import dedent

import pytest

from tests.integrations.programs import program
from tests.slurm.cluster import Cluster


@pytest.fixture
def tools(berth, embedded_bus, tmp_path):
    """A cluster with the tools on its PATH. Their jobs go through the server."""
    cluster = Cluster(berth, embedded_bus, tmp_path)
    tools = Path(program("workflow-tools", "snakemake")).parent
    cluster.env = cluster.through_server() | {"HOME": str(tmp_path)}
    cluster.env["PATH"] = f"{tools}{os.pathsep}{cluster.env['PATH']}"
    cluster.cwd = tmp_path / "project"
    cluster.cwd.mkdir()
    return cluster


def write(cluster, name, text):
    (cluster.cwd / name).write_text(dedent(text))


def result_of(cluster, program):
    """The JSON that a Python program prints last."""
    write(cluster, "main.py", program)
    return json.loads(cluster.out("python main.py", timeout=280).splitlines()[-1])


def states(cluster):
    cluster.run('until [ -z "$(squeue -h)" ]; do sleep 0.2; done')
    return sorted(line.split()[0] for line in cluster.out("sacct -nXP -o State").splitlines())


def test_dask_computes_on_workers_that_are_jobs(tools):
    found = result_of(
        tools,
        """
        import json, os
        from dask_jobqueue import SLURMCluster
        from distributed import Client

        if __name__ == "__main__":
            local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            with SLURMCluster(
                queue="main", cores=1, memory="1GB", walltime="00:30:00", log_directory="logs",
                scheduler_options=local, worker_extra_args=["--host=127.0.0.1", "--no-dashboard"],
            ) as cluster, Client(cluster) as client:
                cluster.scale(jobs=2)
                client.wait_for_workers(2)
                total = client.submit(sum, client.map(lambda n: n * n, range(100))).result()
                jobs = client.run(lambda: os.environ["SLURM_JOB_ID"])
                error = client.submit(lambda: 1 / 0).exception()
            print(json.dumps([total, sorted(jobs.values()), type(error).__name__]))
        """,
    )
    assert found == [328350, tools.out("sacct -nXP -o JobID").split(), "ZeroDivisionError"]
    assert len(states(tools)) == 2
    assert len(list(tools.cwd.glob("logs/dask-worker-*.err"))) == 2


def test_a_dask_worker_that_cannot_start_is_a_failed_job(tools):
    found = result_of(
        tools,
        """
        import json, subprocess, time
        from dask_jobqueue import SLURMCluster

        if __name__ == "__main__":
            local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            with SLURMCluster(
                cores=1, memory="1GB", python="/no/python", scheduler_options=local
            ) as cluster:
                cluster.scale(jobs=1)
                sacct = "sacct -nXP --state=FAILED -o JobName,ExitCode".split()
                while not (row := subprocess.check_output(sacct, text=True).strip()):
                    time.sleep(0.2)
            print(json.dumps(row))
        """,
    )
    assert found == "dask-worker|127:0"


def test_submitit_runs_a_function_an_array_and_a_gang_and_reports_a_failure(tools):
    found = result_of(
        tools,
        """
        import json, os, submitit

        def place():
            job = submitit.JobEnvironment()
            return job.global_rank, job.node, job.hostnames, os.environ["CUDA_VISIBLE_DEVICES"]

        executor = submitit.AutoExecutor(folder="logs/%j")
        executor.update_parameters(timeout_min=5, mem_gb=1, slurm_partition="main")
        executor.update_parameters(slurm_array_parallelism=2)
        one = executor.submit(pow, 2, 10)
        array = executor.map_array(pow, [2, 3, 4], [2, 2, 2])
        broken = executor.submit(int, "no number")
        executor.update_parameters(nodes=2, tasks_per_node=2, slurm_gpus_per_task=1)
        gang = executor.submit(place)
        results = [one.result(), [job.result() for job in array], gang.results()]
        error = str(broken.exception())
        while (state := broken.watcher.get_state(broken.job_id, "force")) == "RUNNING":
            pass
        print(json.dumps([executor.cluster, *results, "no number" in error, state]))
        """,
    )
    gang = [[rank, rank // 2, ["n1", "n2"], str(rank % 2)] for rank in range(4)]
    assert found == ["slurm", 1024, [4, 9, 16], gang, True, "FAILED"]
    assert states(tools) == ["COMPLETED"] * 5 + ["FAILED"]


@pytest.mark.parametrize(
    "interruption",
    [
        'subprocess.run("sbatch -W -N2 -c4 --qos=urgent --wrap true", shell=True, check=True)',
        "job._interrupt()",
    ],
    ids=["preempted", "signalled"],
)
def test_a_submitit_job_resumes_from_its_checkpoint(tools, interruption):
    found = result_of(
        tools,
        f"""
        import json, os, pathlib, subprocess, time, submitit

        class Training(submitit.helpers.Checkpointable):
            steps = 0

            def __call__(self):
                resumed_at = self.steps
                while not resumed_at:
                    self.steps += 1
                    pathlib.Path("training").touch()
                    time.sleep(0.05)
                return resumed_at > 0, os.environ["SLURM_RESTART_COUNT"]

        executor = submitit.AutoExecutor(folder="logs")
        executor.update_parameters(timeout_min=60, cpus_per_task=4, slurm_partition="main")
        job = executor.submit(Training())
        while not os.path.exists("training"):
            time.sleep(0.1)
        {interruption}
        print(json.dumps(job.result()))
        """,
    )
    assert found == [True, "1"]
    assert set(states(tools)) == {"COMPLETED"}
    first_run = tools.out("sacct -nXPD -o State").split()[0]
    assert first_run == ("PREEMPTED" if "sbatch" in interruption else "REQUEUED")


def test_hydra_launches_a_sweep_and_reports_a_failure(tools):
    write(tools, "config.yaml", "rate: 1")
    write(
        tools,
        "train.py",
        """
        import os, pathlib, hydra

        @hydra.main(version_base=None, config_path=".", config_name="config")
        def train(config):
            task = os.environ["SLURM_ARRAY_TASK_ID"]
            pathlib.Path(f"rate-{config.rate}").write_text(f"{12 // config.rate} by task {task}")

        if __name__ == "__main__":
            train()
        """,
    )
    launch = (
        "python train.py --multirun hydra/launcher=submitit_slurm hydra.launcher.partition=main"
    )
    tools.run(f"{launch} rate=2,3")
    assert tools.out("grep . rate-*") == "rate-2:6 by task 0\nrate-3:4 by task 1"
    assert states(tools) == ["COMPLETED"] * 2

    failed = tools.run(f"{launch} rate=4,0", check=False)
    assert failed.returncode == 1 and "ZeroDivisionError" in failed.stderr


def test_snakemake_runs_a_workflow_and_reports_a_failure(tools):
    write(
        tools,
        "Snakefile",
        """
        rule all:
            input: expand("counts/{sample}.txt", sample=["ant", "beetle"])

        rule count:
            output: "counts/{sample}.txt"
            threads: 2
            resources: mem_mb=500, runtime=5, slurm_account="main"
            shell: "echo $(printf {wildcards.sample} | wc -c) $SLURM_CPUS_ON_NODE > {output}"

        rule broken:
            output: "never.txt"
            shell: "exit 7"
        """,
    )
    failed = tools.run(
        "snakemake --executor slurm --jobs 4 --keep-going all broken"
        " --slurm-init-seconds-before-status-checks 3 --seconds-between-status-checks 2",
        check=False,
        timeout=280,
    )
    assert tools.out("cat counts/*") == "3 2\n6 2", failed.stderr
    assert failed.returncode == 1 and "SLURM status is: 'FAILED'" in failed.stderr
    assert states(tools) == ["COMPLETED", "COMPLETED", "FAILED"]
