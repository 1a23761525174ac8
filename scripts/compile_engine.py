"""A build hook that compiles the engine with mypyc: HATCH_BUILD_HOOKS_ENABLE=1 pip install .

The sources stay in the wheel, and take the same decisions where the compiled modules are absent.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# What every workload passes through. mypyc cannot compile modules that subclass a msgspec Struct.
MODULES = """
    admission/backfilling admission/preemption/fair admission/preemption/tiered backfill/forecast
    backfill/holds backfill/reservation engine fleet/dry_run fleet/placement fleet/selection
    handlers/dispatch handlers/reports handlers/submissions lifecycle/activity lifecycle/announce
    lifecycle/clock lifecycle/deadlines lifecycle/evictions lifecycle/ledgers lifecycle/registry
    lifecycle/table lifecycle/transitions persistence/storage scheduling/allowance scheduling/heads
    scheduling/listing scheduling/order scheduling/picker scheduling/round scheduling/throttle
    scheduling/tournament support/ordered support/waitlist workloads/line
"""

SETUP = """
import os
from mypyc.build import mypycify
from setuptools import setup

modules = mypycify(
    ["--ignore-missing-imports", "--follow-imports=silent", *{sources}],
    opt_level=os.environ.get("MYPYC_OPT_LEVEL", "2"),
    debug_level="0",
    group_name="berth.engine.compiled",
)
setup(name="engine", packages=[], ext_modules=modules)
"""


class CompileEngine(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # In a copy, or the compiled modules would shadow the checkout's sources ever after.
        self._work = Path(mkdtemp(prefix="berth-build-"))
        package = Path(self.root, "services", "berth")
        shutil.copytree(package, self._work / "berth")
        sources = [f"berth/engine/{module}.py" for module in MODULES.split()]
        build = [sys.executable, "-c", SETUP.format(sources=sources), "build_ext", "--inplace"]
        subprocess.run(build, cwd=self._work, check=True)

        build_data.update(infer_tag=True, pure_python=False)
        for library in self._work.glob("berth/**/*.so"):
            build_data["force_include"][str(library)] = str(library.relative_to(self._work))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._work)
