"""The simulator's Files API, through the real SDK."""

import anthropic
import pytest

from store.simulator import Simulator
from tests.support.messages import SETTINGS, user


@pytest.fixture(scope="module")
def served():
    sim = Simulator()
    with sim.serve() as url, anthropic.Anthropic(base_url=url, api_key="dummy") as client:
        yield sim, client


def test_files_are_uploaded_listed_downloaded_and_deleted(served):
    sim, client = served
    file = client.files.upload(file=("a/é.txt", b"x\r\n--y", "text/plain"), expires_in_seconds=3600)
    assert (file.filename, file.size_bytes, file.downloadable) == ("é.txt", 6, False)
    assert file.expires_at > file.created_at
    made = sim.files.add(b"chart", "chart.png")
    assert [each.id for each in client.files.list(limit=1)][:2] == [made, file.id]
    assert [each.id for each in client.beta.files.list(ids=[file.id, "file_x"])] == [file.id]
    assert client.files.download(made).read() == b"chart"
    with pytest.raises(anthropic.BadRequestError, match="not downloadable"):
        client.files.download(file.id)
    with pytest.raises(anthropic.BadRequestError, match="expires_in_seconds"):
        client.files.upload(file=b"x", expires_in_seconds=1)
    assert client.files.delete(file.id).type == "file_deleted"
    with pytest.raises(anthropic.NotFoundError):
        client.files.retrieve_metadata(file.id)


def test_a_message_cannot_use_a_file_that_is_gone_or_of_another_type(served):
    sim, client = served
    file = client.files.upload(file=("a.txt", b"words", "text/plain"))

    def status(kind):
        block = {"type": kind, "source": {"type": "file", "file_id": file.id}}
        return sim.answer(SETTINGS | {"messages": [user([block])]}).status

    assert (status("document"), status("image")) == (200, 400)
    client.files.delete(file.id)
    assert status("document") == 404
