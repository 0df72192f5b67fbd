import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs/reference" / "simulator.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_own_assertions_hold(example):
    assert "assert " in example
    exec(example, {})
