"""What `scontrol show` prints: lines of `Name=value`."""

import time
from collections import Counter

from berth.model import limits
from berth.model.status import NodeStatus
from berth.slurm import SLURM_VERSION, amounts
from berth.slurm.features import features_of
from berth.slurm.hostlist import compress
from berth.slurm.ids import MAX_ARRAY_SIZE
from berth.slurm.listing.finding import MIN_JOB_AGE_SECONDS
from berth.slurm.listing.job import Job, group_of, uid_of
from berth.slurm.listing.nodes import Partition, gres_of, node_reason, node_state
from berth.slurm.times import long_duration, moment

_NODE_STATES = {"draining": "MIXED+DRAIN", "drained": "IDLE+DRAIN", "down*": "DOWN+NOT_RESPONDING"}


def of_job(job: Job) -> list[str]:
    status, note = job.status, job.note
    array = f" ArrayJobId={job.array_id} ArrayTaskId={job.task}" if job.task else ""
    if most := job.details.max_running:
        array += f" ArrayTaskThrottle={most}"
    memory = "MinMemoryCPU" if note("mem-per-cpu", "") else "MinMemoryNode"
    is_batch = note("kind", "batch") == "batch"
    optional = {
        "Comment": note("comment", ""),
        "StdErr": job.file("error"),
        "StdIn": is_batch and job.file("input"),
        "StdOut": job.file("output"),
        "TresPerJob": note("gpus", "") and f"gres:gpu:{note('gpus')}",
        "TresPerNode": job.gres,
    }
    return [
        f"JobId={job.number}{array} JobName={job.name}",
        "UserId={}({}) GroupId={}({}) MCS_label=N/A".format(
            job.user, uid_of(job.user), *group_of(job.user)
        ),
        f"Priority={status.priority} Nice={max(0, -status.priority)} Account={status.queue} "
        f"QOS={note('qos', 'normal')}",
        f"JobState={job.state} Reason={job.reason} Dependency={job.dependency}",
        f"Requeue={note('requeue', '1')} Restarts={job.restarts} BatchFlag={int(is_batch)} "
        f"Reboot=0 ExitCode={job.exit_code}",
        f"RunTime={long_duration(job.elapsed)} TimeLimit={_limit(job.limit)} TimeMin=N/A",
        f"SubmitTime={moment(status.submitted_time)} EligibleTime={moment(job.eligible)}",
        f"StartTime={moment(job.expected_start)} EndTime={moment(job.expected_end)} Deadline=N/A",
        f"Partition={job.partition}",
        f"ReqNodeList={note('nodelist')} ExcNodeList={note('exclude')}",
        f"NodeList={job.node_list}",
        *([f"BatchHost={job.first_node}"] if job.first_node else []),
        f"NumNodes={job.nodes} NumCPUs={job.cpus} NumTasks={note('tasks', 'N/A')} "
        f"CPUs/Task={note('cpus-per-task', '1')} ReqB:S:C:T=0:0:*:*",
        f"TRES={amounts.tres_text(amounts.tres(job.requests, job.nodes))}",
        f"MinCPUsNode={job.cpus // job.nodes} {memory}={job.memory} MinTmpDiskNode=0",
        f"Features={note('constraint')} DelayBoot=00:00:00",
        f"Command={note('command')}",
        f"WorkDir={note('chdir')}",
        *(f"{name}={value}" for name, value in optional.items() if value),
    ]


def of_node(node: NodeStatus, partitions: list[str]) -> list[str]:
    cpus, state = amounts.whole(node.capacity, "cpu"), node_state(node)
    features = ",".join(features_of(node)) or "(null)"
    allocated = amounts.tres(node.allocated, None)
    allocated.pop("billing", None)
    return [
        f"NodeName={node.node} CoresPerSocket=1",
        f"CPUAlloc={allocated.get('cpu', 0)} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A",
        f"AvailableFeatures={features}",
        f"ActiveFeatures={features}",
        f"Gres={gres_of(node)}",
        f"NodeAddr={node.node} NodeHostName={node.node} Version={SLURM_VERSION}",
        f"RealMemory={amounts.mebibytes(node.capacity)} "
        f"AllocMem={amounts.mebibytes(node.allocated)} FreeMem=N/A Sockets={cpus} Boards=1",
        f"State={_NODE_STATES.get(state, state.upper())} ThreadsPerCore=1 TmpDisk=0 Weight=1",
        f"Partitions={','.join(partitions)}",
        f"CfgTRES={amounts.tres_text(amounts.tres(node.capacity, None))}",
        f"AllocTRES={amounts.tres_text(allocated)}",
        *([f"Reason={node_reason(node)}"] if node.state != "ready" else []),
    ]


def of_partition(partition: Partition) -> list[str]:
    queue, nodes, total = partition.queue, partition.nodes, Counter[str]()
    for node in nodes:
        total.update(node.capacity.amounts)
    return [
        f"PartitionName={partition.name}",
        f"AllowGroups={','.join(queue.members or ['ALL'])} AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if partition.is_default else 'NO'} QoS=N/A",
        f"DefaultTime={_limit(queue.default_runtime_seconds, 'NONE')} Hidden=NO",
        f"MaxNodes=UNLIMITED MaxTime={_limit(queue.max_runtime_seconds)} MinNodes=0 LLN=NO "
        "MaxCPUsPerNode=UNLIMITED",
        f"Nodes={compress(node.node for node in nodes) or '(null)'}",
        f"State={'UP' if partition.is_up else 'DOWN'} TotalCPUs={amounts.whole(total, 'cpu')} "
        f"TotalNodes={len(nodes)}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={amounts.tres_text(amounts.tres(total, len(nodes)))}",
    ]


def of_config(cluster: str, grace_seconds: float) -> list[str]:
    settings = {
        "ClusterName": cluster,
        "GresTypes": "gpu",
        "JobRequeue": 1,
        "KillWait": f"{grace_seconds:g} sec",
        "MaxArraySize": MAX_ARRAY_SIZE,
        "MinJobAge": f"{MIN_JOB_AGE_SECONDS} sec",
        "MpiDefault": "none",
        "SchedulerParameters": f"max_array_tasks={limits.MAX_ARRAY_SIZE}",
        "SelectType": "select/cons_tres",
        "SLURM_VERSION": SLURM_VERSION,
    }
    return [
        f"Configuration data as of {moment(round(time.time() * 1000))}",
        *(f"{name:23} = {value}" for name, value in settings.items()),
    ]


def _limit(seconds: float | None, otherwise: str = "UNLIMITED") -> str:
    return long_duration(seconds) if seconds else otherwise
