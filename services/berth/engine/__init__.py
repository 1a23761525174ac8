"""The policy: events and a time go in, decisions come out. No clock, no randomness, no I/O."""

from berth.engine.engine import Engine

__all__ = ["Engine"]
