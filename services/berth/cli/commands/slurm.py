"""`berth slurm`: the commands that Slurm's scripts and tools call."""

import shlex
import shutil
from pathlib import Path

import click

from berth.cli.rendering.terminal import note, say
from berth.slurm import COMMANDS
from berth.slurm.install import install as write_commands


@click.group()
def slurm() -> None:
    """Let Slurm's scripts and workflow tools run on a pool."""


@slurm.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def install(directory: Path) -> None:
    """Put sbatch, srun, squeue, scancel, sacct, sinfo, scontrol and sacctmgr into DIR.

    They find the pool as `berth` does, by BERTH_SERVER or BERTH_BUS. They count only once DIR is
    on the PATH, and no other program of these names is written over.
    """
    directory = directory.expanduser().absolute()
    write_commands(directory)
    say(f"Installed {', '.join(COMMANDS)} in {directory}")
    if not (found := shutil.which("sbatch")) or not directory.samefile(Path(found).parent):
        note(f'To use them: export PATH={shlex.quote(str(directory))}:"$PATH"')
