"""The probe agents run on the packages as users get them: from a wheel and from a tarball."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SDK = HERE.parents[1] / "sdk"


@pytest.fixture(scope="session")
def python_probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    install = ["install", "-q", "--no-index", "--no-build-isolation", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", *install, SDK / "python"], check=True)
    assert (folder / "taskkeep/py.typed").exists()
    # -S hides every other installed package.
    return [sys.executable, "-S", shutil.copy(HERE / "probes/probe.py", folder)]


@pytest.fixture(scope="session")
def typescript_probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    package = SDK / "typescript"
    with (package / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test workers build into the same dist/.
        subprocess.run(["npm", "pack", "--pack-destination", folder], cwd=package, check=True)
    (tarball,) = folder.glob("*.tgz")
    subprocess.run(["npm", "install", "--offline", "--prefix", folder, tarball], check=True)
    assert (folder / "node_modules/taskkeep/dist/index.d.ts").exists()
    return ["node", shutil.copy(HERE / "probes/probe.mjs", folder)]


@pytest.fixture(params=["python", "typescript"])
def probe(request):
    """The command of the probe agent, in each language."""
    return request.getfixturevalue(f"{request.param}_probe")
