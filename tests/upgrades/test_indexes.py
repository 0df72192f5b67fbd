"""The upgrade's step that fills the search and metadata indexes gives what writing does."""

from store.db.statements import delete
from store.db.tables.conversations import Label
from store.db.tables.search import SearchTerms
from store.records import ids
from store.search import packing
from store.upgrades import indexes
from tests.search.test_packing import turns


async def test_the_indexes_are_rebuilt_as_they_were_however_often(world, monkeypatch):
    monkeypatch.setattr(indexes, "_PACKS_AT_A_TIME", 2)
    made = await world.create(user="ann", title="Trip", metadata={"a": 1}, messages=turns(0, 150))
    await packing.pack_all(world.store)
    database, conversation = world.store.database, ids.parse_conversation(made)

    async def rows():
        terms = {(row.first, row.last, str(row.terms)) for row in await database.find(SearchTerms)}
        return len(await database.find(SearchTerms)), terms, await database.find(Label)

    before = await rows()
    assert (before[0], len(before[2])) == (1 + 3, 1)
    await database.commit(
        [delete(each, conversation=conversation) for each in (SearchTerms, Label)]
    )
    for _ in range(2):
        assert await indexes.rebuild(world.store, "") == str(conversation)
        assert await rows() == before
