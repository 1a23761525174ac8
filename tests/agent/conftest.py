import subprocess
from itertools import permutations
from pathlib import Path

import pytest


class Driver:
    """The machine that `nvml_scripted.c` describes. It starts with eight GPUs that are well."""

    def __init__(self, folder):
        self.folder = folder
        self.library = folder / "libnvidia-ml.so.1"
        self.env = {"LD_LIBRARY_PATH": folder}
        source = Path(__file__).with_name("nvml_scripted.c")
        build = ["cc", "-shared", "-fPIC", f'-DSCRIPT="{folder}"', "-o", self.library, source]
        subprocess.run(build, check=True)
        self.say(0, listed=0xFF)

    def say(self, gpu, **answers):
        for question, answer in answers.items():
            (draft := self.folder / "draft").write_text(str(answer))
            draft.rename(self.folder / f"{question}.{gpu}")

    def wire(self, pcie, nvlink=lambda one, other: False):
        for one, other in permutations(range(8), 2):
            self.say(f"{one}.{other}", pcie=pcie(one, other), nvlink=0 if nvlink(one, other) else 5)


@pytest.fixture
def driver(tmp_path):
    (folder := tmp_path / "driver").mkdir()
    return Driver(folder)
