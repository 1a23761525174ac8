"""Slurm's commands, as a client of a pool."""

# `NAME` is the function `main` in `commands/NAME.py`.
COMMANDS = ("sbatch", "srun", "squeue", "scancel", "sacct", "sinfo", "scontrol", "sacctmgr")
# The release whose behaviour they follow. Tools choose their options by it.
SLURM_VERSION = "22.05.8"
