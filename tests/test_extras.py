"""The optional dependencies, as pyproject.toml declares them."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_the_extra_all_has_every_extra_of_the_product():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    included = {extra for line in extras["all"] for extra in Requirement(line).extras}
    assert included == extras.keys() - {"all", "dev", "bench"}
