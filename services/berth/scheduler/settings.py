"""What a scheduler is told at its start."""

from typing import NamedTuple

from berth.model.config import Config


class SchedulerSettings(NamedTuple):
    # Applied only if the pool has no config.
    starter_config: Config | None = None
    # The records that one step reads.
    step_records: int = 500
    # While a commit is under way, steps go on until the next transaction holds this much, or
    # fewer bytes if the log is slow.
    transaction_records: int = 10_000
    transaction_bytes: int = 8 << 20
    # No snapshot is written before the changes since the last one come to this.
    snapshot_floor_bytes: int = 4 << 20
    # A commit carries this much of a snapshot, so that a large one holds no decision back.
    snapshot_bytes_a_commit: int = 1 << 20
    # An idle leader commits this often, or it would never learn that it was fenced.
    heartbeat_seconds: float = 2.0
    # The collector belongs to the whole process, which may not be the scheduler's to tune.
    tune_garbage_collector: bool = False
