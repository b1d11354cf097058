"""Prints the lowest versions that pyproject.toml allows, as constraints for `make floors`."""

import re
import tomllib
from itertools import chain
from pathlib import Path

FLOOR = re.compile(r"([\w-]+)(?:\[.*\])?>=([^,]+)")

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        if found := FLOOR.match(requirement):
            print(f"{found[1]}=={found[2]}")
