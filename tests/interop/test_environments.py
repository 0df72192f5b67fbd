"""The pins are exact, and name no registry."""

import json
import re

import pytest

from tests.interop.environments import PINS


@pytest.mark.parametrize("pins", sorted(PINS.glob("*.txt")), ids=lambda path: path.name)
def test_python_packages_are_pinned_to_one_version(pins):
    lines = [line for line in pins.read_text().splitlines() if line and not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w.\[\],-]+==[\w.]+( ;.*)?", line)] == []


@pytest.mark.parametrize("pins", sorted(PINS.glob("*.json")), ids=lambda path: path.name)
def test_npm_packages_are_pinned_to_one_version(pins):
    versions = json.loads(pins.read_text())["dependencies"].values()
    assert [version for version in versions if not re.fullmatch(r"\d[\w.-]+", version)] == []
