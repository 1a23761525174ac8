"""What the scheduler stores: its state, to recover from, and its journal, to replay."""

from berth.store.follower import load_engine

__all__ = ["load_engine"]
