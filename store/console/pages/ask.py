"""Ask about a phrase: where it was written, which calls had it in view, and where it left."""

from datetime import date

from starlette.responses import Response

from store.audit import phrase_questions, questions, timeline
from store.audit.call_views import say_more_than_headline
from store.audit.phrase_questions import PhraseQuery
from store.audit.scans import ScanQuery
from store.console.routing import Visit, page
from store.conversations.conversations import summary
from store.errors import InvalidInput
from store.records.callers import User
from store.records.paging import Paging


class Question(Paging, kw_only=True):
    phrase: str = ""


class WideQuestion(Question, kw_only=True):
    user: User | None = None
    since: date | None = None
    until: date | None = None


@page("GET", "/conversations/{conversation_id}/ask")
async def ask_conversation(visit: Visit, conversation_id: str, query: Question) -> Response:
    snapshot = await visit.conversation(conversation_id)
    history, problem = None, ""
    if query.phrase:
        asked = PhraseQuery(phrase=query.phrase, limit=query.limit, page=query.page)
        try:
            history = await phrase_questions.in_conversation(snapshot, asked)
            await visit.log("ask", snapshot, phrase=query.phrase)
        except InvalidInput as error:
            problem = str(error)
    return visit.render(
        "ask.html",
        conversation=summary(snapshot.row),
        query=query,
        history=history,
        lists_transitions=history and say_more_than_headline(history.transitions),
        problem=problem,
    )


@page("GET", "/ask")
async def ask_widely(visit: Visit, query: WideQuestion) -> Response:
    found, problem = None, ""
    if query.phrase and not (query.user or query.since):
        problem = "This reads everything in its scope. Give a user, a first day, or both."
    elif query.phrase:
        since, until = timeline.period(query.since, query.until)
        asked = ScanQuery(
            phrase=query.phrase,
            user=query.user,
            since=since,
            until=until,
            limit=query.limit,
            page=query.page,
        )
        found = await questions.scan(visit.store, visit.caller, asked)
    return visit.render("scan.html", query=query, found=found, problem=problem)
