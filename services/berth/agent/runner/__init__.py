"""Runs `payload.command` for the pods that are placed on this node."""

from berth.agent.runner.directories import default_directory
from berth.agent.runner.runner import Runner

__all__ = ["Runner", "default_directory"]
