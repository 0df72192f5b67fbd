"""A class name has one meaning."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = ("client", "simulator")  # These share no code with the service, so each stands alone.


def test_no_class_name_is_defined_twice_in_a_program():
    names = Counter(
        (next((each for each in PROGRAMS if each in path.parts), ""), node.name.lstrip("_"))
        for folder in ("store", "workers")
        for path in (each.relative_to(ROOT) for each in (ROOT / folder).rglob("*.py"))
        for node in ast.parse((ROOT / path).read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 400
    assert [name for name, count in names.items() if count > 1] == []
