"""What is checked for one conversation, for a tenant, and for the whole store."""

from collections.abc import Callable, Iterator, Sequence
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
from store.errors import InvalidInput, Misconfigured
from store.evidence import sealing, trust
from store.evidence.findings import Progress, Verification, reason
from store.evidence.trees import Prover
from store.evidence.verification import conversation, tree
from store.evidence.verification import files as file_checks
from store.evidence.verification.tenant import MAX_STRAYS, TenantCheck
from store.files import files
from store.ledger import merkle, signers
from store.ledger.checkpoints import VerifierKey
from store.ledger.signers import Signer
from store.records import ids
from store.records.callers import Caller
from store.records.store import Store

_NOT_REREAD = (
    "Only what is new since the kept checkpoint was checked. Not reread, so damage there would not"
    " show: conversations without a new event ({1:,}), their events and the journal's earlier ones"
    " ({0:,}), and earlier files. Usage totals and ownerless rows were not checked either."
)
_row, _event, _tenant = columns(Conversation), columns(Event), columns(Tenant)
_EVENT_COUNT = Query(
    sa.select(
        sa.select(sa.func.sum(_tenant.events)).where(among(_tenant.id, "ids")).scalar_subquery(),
        sa.select(sa.func.sum(_row.events)).where(among(_row.tenant, "ids")).scalar_subquery(),
    )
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
    only_new: bool = False,
) -> Verification:
    """Check every tenant, or just one. `checkpoints` are notes that were kept elsewhere.

    With `only_new`, a tenant is checked from the oldest of its checkpoints on, if it has one.
    """
    if only_new and not checkpoints:
        raise InvalidInput("checkpoint: give a kept one, to check only what is new since then.")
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
        unsealed, unanchored, is_partial = 0, [], False
        for row in tenants:
            own = [each for each in kept if each.origin == signer.origin(row.name)]
            check = TenantCheck(store, row, result)
            await check.run(lambda: _signer(store, Verification()), own, only_new, tick)
            unsealed += check.tree.unsealed
            is_partial |= check.tree.skipped > 0
            unanchored += [] if own else [row.name]
        if is_partial:
            amounts = result.events_not_reread, result.conversations_not_reread
            result.not_checked.append(_NOT_REREAD.format(*amounts))
        elif tenant is None:
            await _find_strays(database, result)
        _add_not_checked(result, unanchored, bool(kept), unsealed)
    return result


async def verify_tenant(
    store: Store,
    tenant: int,
    checkpoint: str | None = None,
    progress: Progress | None = None,
    *,
    only_new: bool = False,
) -> Verification:
    kept = [] if checkpoint is None else [checkpoint]
    return await verify_store(
        store, kept, progress=progress, tenant=tenant, can_pin=False, only_new=only_new
    )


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
            for (stray,) in await database.fetch(Query(strays.limit(MAX_STRAYS))):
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


def _ticker(progress: Progress | None, total: int) -> Callable[..., object]:
    done = 0

    def tick(events: int = 1) -> None:
        nonlocal done
        done += events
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
