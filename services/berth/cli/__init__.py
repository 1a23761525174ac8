"""The `berth` command. A subcommand's module is imported only when it runs."""

import os
import sys
from importlib import import_module

import click

from berth import __version__
from berth.cli.rendering.terminal import INTERRUPTED
from berth.model.errors import BerthError
from berth.model.text import plain

# By heading: each command's summary. `berth NAME` is the function NAME in `cli/commands/NAME.py`.
COMMANDS = {
    "Start here": {
        "demo": "Run the whole pipeline on sample load, then show the summary.",
        "up": "Run a scheduler, a recorder, a server and a local agent in one process.",
    },
    "Submit work": {
        "submit": "Submit a workload, or an array of them.",
        "wait": "Wait until workloads or arrays have ended.",
        "cancel": "Withdraw workloads, evicting those that run.",
        "reprioritize": "Change a workload's priority.",
        "hold": "Keep work from starting.",
        "release": "Let held work start.",
        "retry": "Run a finished workload again, or an array's failed tasks.",
        "publish": "Send a file of events, each to its topic.",
        "logs": "Show the output of a workload's command.",
        "slurm": "Install sbatch, squeue and the rest, for Slurm's scripts and tools.",
    },
    "Look": {
        "queues": "Show each queue's usage, quota and backlog.",
        "shares": "Show each queue's and user's recent use, the budgets, and who is next.",
        "workloads": "List the workloads that wait, run or have finished.",
        "nodes": "List the nodes and what they hold.",
        "why": "Explain why a workload waits, runs or was evicted.",
        "watch": "Print decisions as they are taken.",
        "rounds": "Show what recent scheduling rounds did.",
        "report": "Write usage and waiting reports, or a bill.",
    },
    "Operate": {
        "apply": "Put a config or Kueue manifests in force.",
        "config": "Print the config, or compare it with files.",
        "cordon": "Close, drain, reopen or remove a node, now or at a planned time.",
        "init": "Create the topics, or print them with their ACLs.",
        "token": "Make, list and revoke the tokens of a server's callers.",
    },
    "Run a service": {
        "scheduler": "Decide who runs, when and where.",
        "recorder": "Fold decisions into summaries, and serve the live page.",
        "server": "Serve the HTTP API and the page, to callers who are known by name.",
        "agent": "Report this machine's stats, and run its work if asked.",
        "executor": "Run admitted work on Kubernetes or Nomad.",
        "bridge": "Join nodes on MQTT to the bus.",
    },
    "Try things out": {
        "simulate": "Play a trace or generator file in virtual time.",
        "load": "Play a trace or generator file against a live pool.",
        "replay": "Verify recorded history, or try it under another config.",
        "decide": "Turn a file of events into decisions.",
    },
}

# What people who know other schedulers try first.
_ELSEWHERE = {
    "--help": ("help",),
    "--version": ("version",),
    "workloads": ("status", "list", "ls", "ps", "jobs", "get"),
    "why": ("describe", "explain"),
    "submit": ("run",),
    "cancel": ("kill", "delete", "rm", "stop"),
    "retry": ("requeue", "rerun", "resubmit"),
    "slurm install": ("sbatch", "srun", "squeue", "scancel", "sacct", "sinfo", "scontrol"),
    "up": ("start",),
    "server": ("serve",),
    "workloads --state finished": ("history",),
    "cordon --drain": ("drain",),
    "cordon --undo": ("uncordon",),
    "config diff": ("diff",),
    "report": ("usage",),
    "shares": ("sshare", "fairshare", "budget", "budgets"),
}


class LazyGroup(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word, names = args[0], self.list_commands(ctx)
        if word not in names and not ctx.resilient_parsing:
            from difflib import get_close_matches

            meant = [name for name, words in _ELSEWHERE.items() if word in words]
            if meant := meant or get_close_matches(word, names, n=1):
                ctx.fail(f"No such command {word!r}. Did you mean `berth {meant[0]}`?")
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"berth.cli.commands.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(12), text) for name, text in section.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="berth")
def berth() -> None:
    """Berth decides who runs, when and where on shared GPUs and CPUs.

    Exit status: 0 for success, 1 for a failure that the message explains, 2 for wrong usage,
    130 for work that Ctrl-C cut short.
    """


def main() -> None:
    try:
        berth(prog_name="berth")
    except BerthError as error:
        sys.exit("\n".join(map(plain, f"berth: {error}".split("\n"))))
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        sys.exit(plain(f"berth: {where}{error.strerror or error}"))
