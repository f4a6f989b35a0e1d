"""Puts the binary in the wheel: the one that TASKKEEP_BIN names, or else a release build."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Binary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("TASKKEEP_BIN") or self.compile()
        if not (os.path.isabs(binary) and os.path.isfile(binary)):
            raise SystemExit(f"TASKKEEP_BIN must be the absolute path of a file, not {binary}")
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["shared_scripts"][binary] = "taskkeep"
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def compile(self) -> str:
        if not shutil.which("cargo"):
            raise SystemExit("Building this wheel needs Rust's cargo, or a binary in TASKKEEP_BIN")
        checkout = Path(self.root).parents[1]
        target = checkout / os.environ.get("CARGO_TARGET_DIR", "target")
        build = ["cargo", "build", "--release", "--locked", "--bin", "taskkeep"]
        subprocess.run([*build, "--target-dir", str(target)], cwd=checkout, check=True)
        return str(target / "release/taskkeep")
