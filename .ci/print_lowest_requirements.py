"""Print the requirements in pyproject.toml, each pinned to its lower bound. The arguments name extras to include."""

import re
import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    extra_requirements = [entry for extra in sys.argv[1:] for entry in project["optional-dependencies"][extra]]
    for requirement in [*project["dependencies"], *extra_requirements]:
        pinned_requirement, match_count = re.subn(r"^([^;]*)>=", r"\1==", requirement)
        if not match_count:
            sys.exit(f"error: the requirement {requirement!r} in pyproject.toml has no lower bound (>=).")
        print(pinned_requirement)
