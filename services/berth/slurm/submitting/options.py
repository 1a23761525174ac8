"""The options of `sbatch` and `srun`: those that Berth honours, warns of and refuses."""

import os
from collections.abc import Mapping

from berth.slurm.arguments import Grammar, Options, variable_for
from berth.slurm.terminal import SlurmError, warn

_OF_BOTH = """
    A|account= b|begin= D|chdir= M|clusters= comment= C|constraint= c|cpus-per-task= cpus-per-gpu=
    d|dependency= m|distribution= e|error= x|exclude= exclusive? export= G|gpus= gpus-per-node=
    gpus-per-task= gres= H|hold i|input= J|job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= nice?
    w|nodelist= F|nodefile= N|nodes= n|ntasks= ntasks-per-gpu= ntasks-per-node= open-mode= o|output=
    O|overcommit p|partition= priority= q|qos= Q|quiet signal= test-only t|time= wckey=
"""
_OF_SBATCH = """
    h|help a|array= export-file= ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue W|wait
    wait-all-nodes= wrap=
"""
_OF_SRUN = """
    h|help exact external-launcher I|immediate? jobid= K|kill-on-bad-exit? l|label mpi= multi-prog
    overlap E|preserve-env pty r|relative= u|unbuffered
"""
# For each reason, the options that change nothing that a job gets.
_WARNED = {
    "Berth sends no mail": "mail-type= mail-user=",
    "Berth binds no task to cores or memory": """
        cpu-bind= gpu-bind= gres-flags= hint= mem-bind= ntasks-per-core= ntasks-per-socket=
        threads-per-core= accel-bind=
    """,
    "the job gets its whole --time": "time-min=",
    "jobs share nodes, and never CPUs": "s|oversubscribe",
    "it is only a preference, which Berth does not follow": """
        prefer= spread-job switches= use-min-nodes
    """,
    "Berth keeps no such record": "acctg-freq= profile= mcs-label=",
    "a job gets the limits and the login variables of its node's agent": "get-user-env? propagate?",
    "a job that loses a node is requeued": "k|no-kill?",
}
_WARNED_OF_SRUN = "W|wait= X|disable-status quit-on-interrupt T|threads= slurmd-debug= resv-ports?"
# And those that would.
_REFUSED = {
    "Berth has no reservations: ask for a partition": "reservation=",
    "Berth counts no licenses": "L|licenses=",
    "Berth has no deadline: use --time": "deadline=",
    "Berth does not know sockets: use --cpus-per-task, --gpus-per-node or --constraint": """
        B|extra-node-info= cores-per-socket= sockets-per-node= gpus-per-socket= S|core-spec=
        thread-spec=
    """,
    "Berth does not share out local disk: choose nodes with --constraint": "tmp=",
    "Berth chooses nodes by their labels: use --constraint": """
        batch= cluster-constraint= contiguous network= segment=
    """,
    "Berth does not set up nodes for a job": """
        bb= bbf= container= cpu-freq= delay-boot= gpu-freq= power= reboot
    """,
    "a job belongs to whoever submits it": "gid= uid=",
    "use --cpus-per-task and --gpus-per-task": "tres-per-task= tres-bind=",
}
_REFUSED_OF_SRUN = "bcast? epilog= prolog= task-epilog= task-prolog= het-group= x11? Z|no-allocate"
_ALIASES = {
    "cluster": "clusters",
    "tasks-per-node": "ntasks-per-node",
    "tasks": "ntasks",
    "workdir": "chdir",
    "share": "oversubscribe",
}
# A later source's choice among these replaces an earlier one's.
_RIVALS = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"})
# Variables that are not named as their options are.
_VARIABLES = {"ARRAY_INX": "array", "TIMELIMIT": "time", "MEM_PER_NODE": "mem"}
_FROM_VARIABLES = """
    account clusters constraint cpus-per-gpu distribution error exclusive export gpus gpus-per-node
    gpus-per-task gres input job-name mem-per-cpu mem-per-gpu no-requeue open-mode output overcommit
    partition qos requeue reservation signal wait wckey
"""


def _reasons(by_reason: Mapping[str, str]) -> dict[str, str]:
    return {
        word.rstrip("=?").rpartition("|")[2]: reason
        for reason, words in by_reason.items()
        for word in words.split()
    }


_COMMON = " ".join([_OF_BOTH, *_WARNED.values(), *_REFUSED.values()])
SBATCH = Grammar(f"{_COMMON} {_OF_SBATCH}", _ALIASES)
SRUN = Grammar(f"{_COMMON} {_OF_SRUN} {_WARNED_OF_SRUN} {_REFUSED_OF_SRUN}", _ALIASES)


def from_variables(prefix: str) -> Options:
    """Such as SBATCH_PARTITION."""
    names = {variable_for(name): name for name in _FROM_VARIABLES.split()} | _VARIABLES
    found = {name: os.environ.get(f"{prefix}_{variable}") for variable, name in names.items()}
    return {name: value for name, value in found.items() if value}


def merged(*sources: Options) -> Options:
    """The last has the highest precedence."""
    found: Options = {}
    for source in sources:
        for rivals in _RIVALS:
            if rivals & source.keys():
                found = {name: value for name, value in found.items() if name not in rivals}
        found |= source
    return found


def check_honoured(options: Options, *, is_srun: bool) -> None:
    warned = _reasons(_WARNED | ({"Berth's srun has none": _WARNED_OF_SRUN} if is_srun else {}))
    refused = _reasons(_REFUSED | {"Berth's srun has none": _REFUSED_OF_SRUN})
    if options.get("mpi", "none") != "none":
        refused["mpi"] = "Berth has no PMI, so start MPI programs with mpirun"
    if options.get("exclusive") in ("user", "mcs", "topo"):
        refused["exclusive"] = "a job has whole nodes or shares them with all, so give no value"
    if options.get("distribution", "*").split(",")[0].split(":")[0] not in ("block", "cyclic", "*"):
        refused["distribution"] = "tasks are laid out as `block` or `cyclic`"
    if options.get("kill-on-invalid-dep", "yes").lower() != "yes":
        warned["kill-on-invalid-dep"] = "a job whose dependency fails is always cancelled"
    if options.get("cpu-bind") in ("none", "no", "q", "quiet"):
        del warned["cpu-bind"]
    if problems := [
        f"--{name} is not supported: {refused[name]}" for name in options if name in refused
    ]:
        raise SlurmError("\n".join(problems))
    for name in () if "quiet" in options else options:
        if name in warned:
            warn(f"--{name} is ignored: {warned[name]}")
