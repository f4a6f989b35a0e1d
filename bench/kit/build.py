"""Builds taskkeep in its workspace, and the peers in the cache."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from . import ROOT, Fault
from .cli import progress, require

_PIP = [[sys.executable, "-m", "venv", "."], ["bin/pip", "install", "-q", "-r", "requirements.txt"]]
# An install script of Restate's dependencies reports the install.
_NPM = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"]
_CONDA = ["micromamba", "create", "-qy", "-p", "./conda", "-c", "conda-forge"]
_PEER_STEPS = {
    "rust": [["cargo", "build", "--release", "--locked", "--target-dir", "target"]],
    "python": _PIP,
    "node": [_NPM],
    "engines": [*_PIP, _NPM, [*_CONDA, "temporalio-cli=1.7.0", "nodejs=24"]],
}


def taskkeep(prebuilt: Path | None) -> Path:
    """The folder that holds `taskkeep` and `examples/bench_server`."""
    if prebuilt:
        return prebuilt
    targets = ["--bin", "taskkeep", "--example", "bench_server"]
    _run(["cargo", "build", "--release", "--locked", "-p", "taskkeep", *targets], ROOT)
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    metadata = json.loads(subprocess.check_output(command, cwd=ROOT))
    return Path(metadata["target_directory"]) / "release"


def peers(language: str, cache: Path) -> None:
    """Builds bench/peers/LANGUAGE in CACHE/LANGUAGE, unless that was done from the same files."""
    source, folder = ROOT / "bench/peers" / language, cache / language
    files = {
        str(file.relative_to(source)): file.read_text()
        for file in sorted(source.rglob("*"))
        if file.suffix in (".js", ".json", ".lock", ".py", ".rs", ".toml", ".txt")
        and {"target", "node_modules"}.isdisjoint(file.relative_to(source).parts)
    }
    if language == "rust":
        manifest = (ROOT / "Cargo.toml").read_text()
        profile = re.findall(r"^\[profile\.release\]\n(?:[^\[\n].*\n)*", manifest, re.MULTILINE)
        files["Cargo.toml"] += "\n" + "".join(profile)
    stamp = folder / "built-from.json"
    if stamp.exists() and json.loads(stamp.read_text()) == files:
        return
    progress(f"building the {language} peers in {folder}")
    stamp.unlink(missing_ok=True)
    for name, text in files.items():
        copy = folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not copy.exists() or copy.read_text() != text:
            copy.write_text(text)
    for step in _PEER_STEPS[language]:
        _run(step, folder)
    stamp.write_text(json.dumps(files))


def _run(command: list[str], folder: Path) -> None:
    if os.sep not in command[0]:
        require(command[0])
    if subprocess.run(command, cwd=folder, stdout=sys.stderr).returncode:
        raise Fault(f"`{' '.join(command)}` failed in {folder}.")
