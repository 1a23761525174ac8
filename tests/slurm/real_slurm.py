"""A real Slurm with accounting, from Debian's packages. Start it in namespaces of its own."""

import os
import socket
import subprocess

from tests.support.processes import Background, wait_until

NODES = "n1", "n2"
CPUS, MEMORY_MIB, GPUS = 4, 8000, 2

_CONFIG = """\
ClusterName=berth
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.sock
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={root}/munge.sock
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
DependencyParameters=kill_invalid_depend
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
EnforcePartLimits=ALL
FirstJobId=100001
GresTypes=gpu
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=DEFAULT CPUs={cpus} RealMemory={memory}
NodeName=n1 NodeAddr=127.0.0.1 NodeHostname={host} Port=6901 Gres=gpu:a100:{gpus} Features=a100
NodeName=n2 NodeAddr=127.0.0.1 NodeHostname={host} Port=6902 Gres=gpu:v100:{gpus} Features=v100
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=30 State=UP
"""
_OPEN_ON_LOOPBACK = "--skip-grant-tables", "--bind-address=127.0.0.1"
_GPUS = """\
NodeName=n1 Name=gpu Type=a100 File=/dev/null,/dev/zero
NodeName=n2 Name=gpu Type=v100 File=/dev/null,/dev/zero
"""
_ACCOUNTING = """\
AuthInfo=socket={root}/munge.sock
DbdHost=localhost
SlurmUser=root
PidFile={root}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def start(root):
    """Returns the variables that its commands need. Its servers end with the PID namespace."""
    values = {"root": root, "host": socket.gethostname().partition(".")[0]}
    values |= {"cpus": CPUS, "memory": MEMORY_MIB, "gpus": GPUS}
    (root / "slurm.conf").write_text(_CONFIG.format(**values))
    (root / "gres.conf").write_text(_GPUS)
    (root / "slurmdbd.conf").write_text(_ACCOUNTING.format(**values))
    (root / "munge.key").write_bytes(os.urandom(128))
    for secret in "slurmdbd.conf", "munge.key":
        (root / secret).chmod(0o600)
    variables = {"SLURM_CONF": str(root / "slurm.conf")}
    env = os.environ | variables

    def serve(program, *arguments):
        Background([f"/usr/sbin/{program}", *arguments], root / f"{program}.log", env=env)

    def output(*command):
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return done.stdout.strip() if done.returncode == 0 else ""

    files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed")]
    serve("munged", "-F", "--force", f"--socket={root}/munge.sock", *files)
    data = "--no-defaults", f"--datadir={root}/db", "--user=root"
    subprocess.run(["mariadb-install-db", *data], check=True, capture_output=True)
    serve("mariadbd", *data, f"--socket={root}/db.sock", *_OPEN_ON_LOOPBACK)
    wait_until(lambda: output("mariadb-admin", f"--socket={root}/db.sock", "ping"), what="MariaDB")
    serve("slurmdbd", "-D")
    wait_until(lambda: output("sacctmgr", "show", "qos"), what="slurmdbd", interval=0.5)
    serve("slurmctld", "-D", "-i")
    for node in NODES:
        serve("slurmd", "-D", "-N", node)
    wait_until(lambda: output("sinfo", "-h", "-o", "%t") == "idle", what="the nodes", interval=0.5)
    return variables
