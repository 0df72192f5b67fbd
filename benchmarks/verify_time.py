"""Print the events and the least processor time of three verifications of the configured store.

It is run as a script, with today's code or the first release's on the path.
"""

import sys
import time

import uvloop

from store.config import Config
from store.evidence import sealing, verification

try:
    from store.search import packing
    from store.startup import open_store
except ImportError:
    from store.records.storage import packing

    from store.records.store import Store

    open_store = Store.open


async def main(kept):
    async with open_store(Config.load()) as store:
        await packing.pack_all(store)
        for tenant in await store.tenants.all():
            await sealing.latest(store, tenant.id)
        times, options = [], {"only_new": True} if kept else {}
        for _ in range(3):
            started = time.process_time()
            result = await verification.verify_store(store, kept, **options)
            times.append(time.process_time() - started)
            assert result.ok, result.findings
    print(result.events, min(times))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
