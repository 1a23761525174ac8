"""The package as a user gets it: built into a wheel, and installed away from the checkout."""

import subprocess
import sys
import sysconfig
import venv

from tests.support.processes import ROOT


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_an_installed_wheel_has_every_file_and_runs_the_demo(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, pip = home / "bin/python", (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    run(*pip, "--python", python, "install", "--no-deps", "--no-compile", wheel, cwd=tmp_path)

    # The dependencies are borrowed, so that this needs no network. A directory that is added
    # in this way brings no .pth files of its own, and so not the editable install.
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = run(python, "-c", "import berth; print(berth.__file__)", cwd=tmp_path)
    assert found.strip() == str(packages / "berth/__init__.py")

    def files(top):
        paths = (path for path in top.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(top) for path in paths if not path.name.startswith(".")}

    assert files(packages / "berth") == files(ROOT / "services/berth")
    assert "succeeded" in run(home / "bin/berth", "demo", cwd=tmp_path)
