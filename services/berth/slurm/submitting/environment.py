"""The variables that a job or a step takes along."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from berth.model.secrets import SECRET_VARIABLES
from berth.slurm.arguments import Options

if TYPE_CHECKING:
    from berth.slurm.pool import Pool

# A job that submits another must not hand it its own place in the world.
_OF_ONE_JOB = re.compile(
    rb"BERTH_ARRAY_INDEX|SLURM_(?!CONF\Z|TIME_FORMAT\Z|ACCOUNT\Z|PARTITION\Z|QOS\Z|EXPORT_ENV\Z).*"
)
_ALWAYS = re.compile(rb"SLURM_.*|BERTH_(SERVER|BUS|POOL|KAFKA_CONFIG|TENANT|QUEUE)")
# A comma between quotes is part of a value.
_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def exported(text: str, own: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Read `ALL`, `NONE`, or a list such as `ALL,SEED=1`. Slurm's and the pool's are kept."""
    items = [os.fsencode(item.strip()) for item in _ENTRY.findall(text)]
    takes_all = any(item.upper() == b"ALL" for item in items)
    found = {name: v for name, v in own.items() if takes_all or _ALWAYS.fullmatch(name)}
    for name, equals, value in (item.partition(b"=") for item in items):
        if equals and name:
            is_quoted = value[:1] in (b'"', b"'") and value[1:].endswith(value[:1])
            found[name] = value[1:-1] if is_quoted else value
        elif name in own:
            found[name] = own[name]
    return found


def for_a_job(options: Options, pool: "Pool") -> dict[bytes, bytes]:
    is_in_job = "SLURM_JOB_ID" in os.environ
    secrets = set(map(os.fsencode, SECRET_VARIABLES))
    own = {name: value for name, value in os.environb.items() if name and name not in secrets}
    own = {name: v for name, v in own.items() if not (is_in_job and _OF_ONE_JOB.fullmatch(name))}
    found = exported(options.get("export", "NONE" if "export-file" in options else "ALL"), own)
    if path := options.get("export-file"):
        listed = Path(f"/dev/fd/{path}" if path.isdecimal() else path).read_bytes().split(b"\0")
        pairs = (entry.partition(b"=") for entry in listed)
        found |= {name: value for name, equals, value in pairs if name and equals}
    return found | _pool_variables(pool)


def _pool_variables(pool: "Pool") -> dict[bytes, bytes]:
    """So that the job finds the same pool from any directory."""
    from berth.client.target import Server

    target = pool.target
    found: dict[str, str | None] = {}
    if isinstance(target, Server):
        found["BERTH_SERVER"] = (
            f"unix:{_absolute(target.socket)}" if target.socket else target.address
        )
    else:
        is_file = "://" not in target.address
        found["BERTH_BUS"] = _absolute(target.address) if is_file else target.address
        found["BERTH_POOL"] = target.pool
        found["BERTH_KAFKA_CONFIG"] = (
            _absolute(target.kafka_config) if target.kafka_config else None
        )
    return {os.fsencode(name): os.fsencode(value) for name, value in found.items() if value}


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())
