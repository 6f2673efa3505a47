"""Print each dependency that users install, pinned to its lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
requirements = list(project["dependencies"])
for extra, listed in project["optional-dependencies"].items():
    if extra not in ("dev", "benchmarks"):
        requirements += listed
for requirement in requirements:
    if ">=" not in requirement:
        raise SystemExit(f"{requirement} has no lower bound. Give it one in pyproject.toml.")
    print(requirement.replace(">=", "=="))
