"""What an agent is told about its node."""

from dataclasses import dataclass, field
from pathlib import Path

from berth.model.constraints import Taint
from berth.model.quantity import NO_RESOURCES, Resources
from berth.mqtt.settings import MqttSettings

DEFAULT_INTERVAL_SECONDS = 10.0
DEFAULT_MAX_OUTPUT_BYTES = 256 << 20
DEFAULT_MAX_PIDS = 8192
DEFAULT_CHECK_INTERVAL_SECONDS = 60.0
DEFAULT_CHECK_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True)
class HealthCheckSettings:
    command: str
    interval_seconds: float = DEFAULT_CHECK_INTERVAL_SECONDS
    timeout_seconds: float = DEFAULT_CHECK_TIMEOUT_SECONDS


@dataclass(frozen=True)
class RunnerSettings:
    enforce: bool = False
    # With `enforce`: the cgroup that holds the pods' own, if it is not the agent's.
    cgroup: str | None = None
    max_pids: int = DEFAULT_MAX_PIDS
    as_submitter: bool = False
    keep_jobs: bool = False
    max_output_bytes: int = DEFAULT_MAX_OUTPUT_BYTES


@dataclass(frozen=True)
class AgentSettings:
    node: str
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    # Added to what the agent finds, or put in its place.
    capacity: Resources = NO_RESOURCES
    # By resource, in place of those that the agent finds.
    device_groups: dict[str, list[list[int]]] = field(default_factory=dict)
    ignore_gpu_faults: bool = False
    health_check: HealthCheckSettings | None = None
    address: str | None = None
    alloc_dir: Path | None = None
    cpu_total_mhz: int | None = None
    interval_seconds: float = DEFAULT_INTERVAL_SECONDS
    run: bool = False
    work_dir: Path | None = None
    runner: RunnerSettings = field(default_factory=RunnerSettings)
    # In place of the bus.
    mqtt: MqttSettings | None = None
