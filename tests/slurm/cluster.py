"""A pool with the nodes and partitions of the real Slurm, and Slurm's commands on its PATH."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.slurm.real_slurm import CPUS, GPUS, MEMORY_MIB
from tests.support.processes import wait_until
from tests.support.server import Server

CONFIG = {
    "queues": {
        "main": {"aliases": ["default"], "preemption": {"withinQueue": "LowerPriority"}},
        "short": {"maxRuntimeSeconds": 1800},
    },
    "priorityClasses": {"urgent": {"priority": 100}},
    "settings": {"placement": "Pack", "nodePressure": None},
}


class Cluster:
    """`env` reaches the pool on its bus."""

    def __init__(self, berth, bus, directory, config=CONFIG, node_options=()):
        self.berth, self.bus, self.directory = berth, bus, directory
        (directory / "pool.yaml").write_text(json.dumps(config))
        options = "--config", directory / "pool.yaml", *self._node("n1", "a100"), *node_options
        self.server = Server(berth, bus, *options, command="up")
        self.second = berth.start("agent", *self._node("n2", "v100"), *node_options, bus=bus)
        berth.run("slurm", "install", directory / "bin")
        path = [directory / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        self.env = berth.environment(bus, {"PATH": os.pathsep.join(map(str, path))})
        self.cwd = directory
        wait_until(lambda: self.run("sinfo -h -o %N", check=False).stdout == "n[1-2]\n")

    def through_server(self, user=None):
        """The variables of someone with no access to the bus."""
        env = {name: value for name, value in self.env.items() if name != "BERTH_BUS"}
        return env | (self.server.env(user) if user else {"BERTH_SERVER": self.server.socket})

    def run(self, script, *, env=None, check=True, input="", timeout=120):
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=self.cwd,
            env=env or self.env,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0 or not check, f"{script}\n{done.stdout}{done.stderr}"
        return done

    def out(self, script, **options):
        return self.run(script, **options).stdout.strip()

    def _node(self, name, gpu):
        capacity = f"cpu={CPUS},memory={MEMORY_MIB}Mi,nvidia.com/gpu={GPUS}"
        return (
            *("--run", "--node", name, "--address", "127.0.0.1", "--capacity", capacity),
            *("--label", f"gpu={gpu},hostname={name}", "--work-dir", self.directory / name),
        )
