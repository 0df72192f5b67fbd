"""Work on each block of a large message stays off the thread that serves other requests."""

import threading

from store.audit.phrases import Phrase
from store.evidence.bundles import report
from store.evidence.history import bodies
from store.ingest import matching
from tests.support.messages import assistant, user
from tests.support.world import sqlite_only


@sqlite_only
async def test_export_verify_scan_and_import_use_a_thread(world, monkeypatch):
    large = user([{"type": "text", "text": f"block {n} " + "word " * 100} for n in range(5000)])
    conversation = await world.create(messages=[large])
    threads = {}

    def watch(owner, name):
        work = getattr(owner, name)

        def watched(*given):
            if len(str(given)) > 1 << 20:
                threads.setdefault(name, set()).add(threading.current_thread())
            return work(*given)

        monkeypatch.setattr(owner, name, watched)

    watch(bodies, "read_facts")
    watch(report, "_readable_blocks")
    watch(report.ReportPage, "_write")
    watch(Phrase, "in_blocks")
    watch(matching, "_decode")
    (await world.request("GET", f"/v1/export?conversation={conversation}")).raise_for_status()
    assert (await world.get("/v1/scan", phrase="block 4999"))["data"]
    assert (await world.get(f"/v1/conversations/{conversation}/ask", phrase="block 4999"))["places"]
    await world.post("/v1/imports", {"messages": [large, assistant("Ok")], "model": "claude-x"})
    assert len(threads) == 5
    assert {name for name, each in threads.items() if threading.current_thread() in each} == set()
