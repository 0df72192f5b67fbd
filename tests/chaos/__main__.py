"""`make chaos`."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from tests.chaos.trial import trial
from tests.support.isolation import isolate

isolate()

parser = argparse.ArgumentParser(description="Break everything, then check that nothing was lost.")
parser.add_argument("--runs", type=int, default=2000)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    counts, faults = asyncio.run(trial(Path(folder), arguments.runs, arguments.seed))
for name, count in sorted(counts.items()):
    print(f"{count:6} {name}")
print("\n".join(faults) or "Nothing was lost, repeated or left stuck.")
sys.exit(bool(faults))
