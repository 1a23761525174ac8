"""What the Nomad executor is told beside the settings of every executor."""

from typing import NamedTuple

from berth.executors.settings import DEFAULT_PLACE_SECONDS


class NomadSettings(NamedTuple):
    # Runs a workload's command. A job in a payload names its own.
    driver: str = "exec"
    # By default, the rate of the slowest client's cores.
    mhz_per_cpu: int | None = None
    # How long Nomad has to find clients for all of an attempt's pods.
    place_seconds: float = DEFAULT_PLACE_SECONDS
