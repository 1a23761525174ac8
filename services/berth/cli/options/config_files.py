"""Reading a config's files for a command."""

from collections.abc import Sequence

from berth.cli.rendering.terminal import note
from berth.model.config import Config


def read_config(files: Sequence[str]) -> Config:
    """The files' config, with its warnings printed."""
    from berth.importers.configs.files import load_config

    config, warnings = load_config(files)
    for warning in warnings:
        note(f"Warning: {warning}")
    return config
