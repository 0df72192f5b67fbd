"""What is checked for one conversation, for a tenant, and for the whole store."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from store.db import Database
from store.db.statements import Query, among, columns, param, table
from store.db.tables.access import ApiKey
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import Event, JournalEntry, Tile, TreeHead
from store.db.tables.memory import MemoryVersion
from store.db.tables.retention import Hold
from store.db.tables.tenants import Tenant
from store.db.tables.usage import Tally
from store.errors import Misconfigured
from store.evidence import sealing, trust
from store.evidence.findings import Progress, Verification, reason
from store.evidence.trees import Prover
from store.evidence.verification import conversation, tree
from store.evidence.verification import files as file_checks
from store.evidence.verification.aliases import AliasCheck
from store.evidence.verification.conversation import RowCounts
from store.evidence.verification.tenant_chain import ChainCheck
from store.evidence.verification.totals import TotalsCheck
from store.files import files
from store.ledger import merkle, signers
from store.ledger.checkpoints import Checkpoint, VerifierKey
from store.ledger.signers import Signer
from store.records import ids
from store.records.callers import Caller
from store.records.store import Store

_BATCH = 100
_MAX_STRAYS = 100
_row, _event, _tenant = columns(Conversation), columns(Event), columns(Tenant)
_IDS = Query(
    sa.select(_row.id)
    .where(_row.tenant == param("tenant"), _row.id > param("after"))
    .order_by(_row.id)
    .limit(10_000)
)
_EVENT_COUNT = Query(
    sa.select(
        sa.select(sa.func.sum(_tenant.events)).where(among(_tenant.id, "ids")).scalar_subquery(),
        sa.select(sa.func.sum(_row.events)).where(among(_row.tenant, "ids")).scalar_subquery(),
    )
)
_STRAY_CHAINS = Query(
    sa.select(_event.chain)
    .distinct()
    .where(_event.tenant == param("tenant"), _event.chain != _event.tenant)
    .where(~sa.exists().where(_row.id == _event.chain, _row.tenant == _event.tenant))
    .limit(_MAX_STRAYS)
)
_LAST_SEALED = Query(
    sa.select(table(Event))
    .where(_event.chain == param("chain"), _event.seq <= param("last"), _event.leaf.is_not(None))
    .order_by(_event.seq.desc())
    .limit(1)
)


async def verify_store(
    store: Store,
    checkpoints: Sequence[str] = (),
    key: VerifierKey | None = None,
    progress: Progress | None = None,
    tenant: int | None = None,
    *,
    can_pin: bool = True,
) -> Verification:
    """Check every tenant, or just one. `checkpoints` are notes that were kept elsewhere."""
    result = Verification()
    with _guard_all(result):
        database = store.database
        signer = await _signer(store, result)
        if can_pin:
            trust.check_signer(key, signer.key, signer.handovers, result)
        else:
            _note_change_of_signer(signer, result)
        kept = trust.read_kept(checkpoints, signer.key, signer.handovers, result)
        tenants = await database.find(Tenant, **({} if tenant is None else {"id": tenant}))
        tenants.sort(key=lambda row: row.name)
        trust.find_foreign(kept, [signer.origin(row.name) for row in tenants], result)
        if not tenants:
            result.fail("missing", "store", "It has no tenants. Is this the right database?")
        (counts,) = await database.fetch(_EVENT_COUNT, ids=[row.id for row in tenants])
        tick = _ticker(progress, sum(int(count or 0) for count in counts))
        unsealed, unanchored = 0, []
        for row in tenants:
            own = [each for each in kept if each.origin == signer.origin(row.name)]
            unsealed += await _check_tenant(store, row, own, tick, result)
            unanchored += [] if own else [row.name]
        if tenant is None:
            await _find_strays(database, result)
        _add_not_checked(result, unanchored, bool(kept), unsealed)
    return result


async def verify_tenant(
    store: Store, tenant: int, checkpoint: str | None = None, progress: Progress | None = None
) -> Verification:
    kept = [] if checkpoint is None else [checkpoint]
    return await verify_store(store, kept, progress=progress, tenant=tenant, can_pin=False)


async def verify_conversation(store: Store, caller: Caller, conversation_id: int) -> Verification:
    """Check one conversation, and that the signed tree holds it. NotFound if it is not theirs."""
    await store.read(caller, conversation_id, erased_too=True)
    result = Verification()
    with _guard_all(result):
        (counted,) = await conversation.count_rows(store.database, [conversation_id])
        result.merge((await conversation.check(store, counted, lambda: None))[0])
        used = await files.of_conversations(store.database, counted.row.tenant, [conversation_id])
        await file_checks.check(store.database, used, result)
        result.not_checked.append(
            "Completeness was not checked. That its latest events were not removed takes verifying"
            " the whole tenant against a kept checkpoint, which also checks the usage totals."
        )
        _note_change_of_signer(Signer(store.keys), result)
        sealed = await _check_inclusion(store, counted.row, result)
        _add_not_checked(result, [], False, counted.row.events - sealed)
    return result


async def _check_tenant(
    store: Store,
    tenant: Tenant,
    kept: list[Checkpoint],
    tick: Callable[[], object],
    result: Verification,
) -> int:
    """Verify a tenant. Returns the number of its events that are not yet sealed."""
    database, subject = store.database, f"tenant {tenant.name}"
    parts = (database, tenant.id, subject, result)
    ledger, totals = tree.TreeCheck(*parts), TotalsCheck(*parts)
    with result.guard(subject, "Its tree"):
        await ledger.run(lambda: _signer(store, Verification()), tenant.name, kept)
    with result.guard(subject, "Its journal"):
        await ChainCheck(*parts).run(tick)
    with result.guard(subject, "Its files"):
        await file_checks.check_tenant(*parts)
    with result.guard(subject, "Its tallies"):
        await totals.start()
    aliases = AliasCheck(database, tenant.id, result)
    with result.guard(subject, "Its aliases"):
        await aliases.start()
    async for counted in _row_counts(database, tenant.id):
        aliases.check(counted.row)
        found, shifts = await conversation.check(store, counted, tick)
        result.merge(found)
        totals.add(shifts)
    with result.guard(subject, "Its tallies"):
        await totals.finish()
    for (chain,) in await database.fetch(_STRAY_CHAINS, tenant=tenant.id):
        message = f"It has events in {subject}, and its row is gone."
        result.fail("missing", ids.conversation_id(chain), message)
    return ledger.unsealed


async def _row_counts(database: Database, tenant: int) -> AsyncIterator[RowCounts]:
    after = -(2**63)
    while page := [row[0] for row in await database.fetch(_IDS, tenant=tenant, after=after)]:
        for start in range(0, len(page), _BATCH):
            batch = page[start : start + _BATCH]
            for counted in await conversation.count_rows(database, batch):
                yield counted
        after = page[-1]


async def _check_inclusion(store: Store, row: Conversation, result: Verification) -> int:
    """Check that the tree holds the last sealed event, and so all before it. Returns its `seq`."""
    database, subject = store.database, ids.conversation_id(row.id)
    sealed = await database.rows(Event, _LAST_SEALED, chain=row.id, last=row.events)
    for event in sealed:
        with result.guard(subject, "Its place in the tree"):
            (tenant,) = await database.find(Tenant, id=row.tenant)
            (stored,) = await database.find(TreeHead, tenant=row.tenant)
            head = tree.check_signature(stored, await _signer(store, result), tenant.name, result)
            leaf, signed = event.leaf or 0, head.checkpoint
            path = await Prover(database, head).inclusion(leaf)
            digest = merkle.leaf_hash(event.hash)
            if not merkle.verify_inclusion(digest, leaf, signed.size, path, signed.root):
                result.fail("tree", subject, f"The signed tree does not hold event {event.seq}.")
    return sealed[0].seq if sealed else 0


async def _find_strays(database: Database, result: Verification) -> None:
    """Report rows whose conversation or tenant does not exist, which no other check reaches."""
    of_tenants = (Conversation, Event, JournalEntry, TreeHead, Tile, Hold, Tally, ApiKey)
    for models, column, owner, name in (
        (conversation.OWNED, "conversation", _row.id, ids.conversation_id),
        ((MemoryVersion,), "writer", _row.id, ids.conversation_id),
        (of_tenants, "tenant", _tenant.id, "tenant {:016x}".format),
    ):
        for model in models:
            named = columns(model)[column]
            strays = sa.select(named).distinct().where(~sa.exists().where(owner == named))
            for (stray,) in await database.fetch(Query(strays.limit(_MAX_STRAYS))):
                message = f"It has no row of its own, yet has rows in `{table(model).name}`."
                result.fail("unaccounted", name(stray), message)


async def _signer(store: Store, result: Verification) -> Signer:
    try:
        return await sealing.signer_of(store)
    except Misconfigured as error:
        result.fail("signature", "key file", str(error))
        return Signer(store.keys)


def _note_change_of_signer(signer: Signer, result: Verification) -> None:
    """For callers who cannot pin a key, and so could never clear a finding."""
    if recovered := signers.recovered_key(signer.key, signer.handovers):
        result.not_checked.append(trust.SIGNER_CHANGED.format(recovered))


def _ticker(progress: Progress | None, total: int) -> Callable[[], object]:
    done = 0

    def tick() -> None:
        nonlocal done
        done += 1
        if progress and (done % 256 == 0 or done == total):
            progress(done, max(done, total))

    return tick


def _add_not_checked(
    result: Verification, unanchored: list[str], has_kept: bool, unsealed: int
) -> None:
    result.explain_masking()
    if unanchored:
        names = ", ".join(unanchored[:10]) + " and others" * (len(unanchored) > 10)
        result.not_checked.append(
            f"Completeness was not checked for {names}. Without a checkpoint kept elsewhere, a"
            " ledger that was cut short or restored from a backup looks whole."
        )
    if has_kept:
        result.not_checked.append("Completeness was checked only up to the kept checkpoint.")
    if unsealed:
        result.not_checked.append(
            f"Events not yet sealed, which no signature covers so far: {unsealed:,}."
        )


@contextmanager
def _guard_all(result: Verification) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        result.fail("unfinished", "store", f"Verification could not go on: {reason(error)}")
