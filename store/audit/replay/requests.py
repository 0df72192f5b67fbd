"""The two requests of a replay, in the form of the tenant's platform."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from store.audit.replay import history
from store.audit.replay.history import BlockKey, Carrier, SentBlock
from store.audit.replay.original import Original
from store.audit.replay.settings import ReplaySettings
from store.context import ranges, wire
from store.context.blocks import THINKING
from store.context.headers import FIRST_VERSION, VERSION
from store.context.history.window import OPENING, Window
from store.context.lenient import as_text
from store.context.message import Body, Message
from store.context.models import first_party_id, traits
from store.context.platforms import implied_address
from store.context.platforms.base import Platform
from store.context.platforms.endpoint import Endpoint
from store.context.ranges import Ranges
from store.context.requests import platform_form, unsupported
from store.context.requests.envelope import Needs, envelope
from store.context.requests.recipe import REPLAY, Omission, Recipe, ReplayLink
from store.context.requests.request import Account, Request
from store.context.settings import CLEAR_TOOL_USES, Options, Settings
from store.context.view import Outline
from store.context.wire import Json
from store.errors import InvalidInput


class ReplayRequest:
    """One of a replay's requests, before its new messages have been given a place in storage."""

    def __init__(
        self,
        original: Original,
        endpoint: Endpoint,
        account: Account,
        chosen: set[BlockKey] | None = None,
        *,
        is_all: bool = False,
    ) -> None:
        """With `chosen` it is the restored request, and otherwise the request as it was."""
        self.original = original
        self.given = original.call.recipe.settings()
        self.settings = ReplaySettings(self.given)
        self.traits = traits(original.call.row.model)
        # A summary that the call wrote is sent along, since the API would now write another.
        pieces = before = original.sent + ([] if chosen and is_all else original.summary)
        if len(pieces) > len(original.sent):
            self._note("replay_summary_kept")
        if chosen:
            pieces = self._restore(pieces, chosen, is_all)
        pieces = self.settings.disarm(pieces)
        has_same_tools = self.settings.values.get("tools") == self.given.get("tools")
        self.pieces = self._unbind(pieces, before if has_same_tools else [], account)
        self.messages = list(map(_carrier, _by_message(self.pieces)))
        frame = self._frame(endpoint)
        adjustments = dict.fromkeys([REPLAY, *self.settings.adjustments], ())
        self.frame = replace(frame, adjustments=adjustments)

    def request(self, link: ReplayLink, add_body: Callable[[Body], int]) -> Request:
        """The request. `add_body` stores each message that the record does not have yet."""
        sent = [
            each if each.sources is None or each.body else replace(each, body=add_body(each.sent))
            for each in self.messages
        ]
        raws = [each.sent.raw for each in sent]
        recipe = replace(
            self.frame,
            messages=_disjoint_ranges([each.number for each in sent]),
            bodies=ranges.extend((), [each.body for each in sent]),
            cuts={place: each.cut for place, each in enumerate(sent) if each.cut},
            literals={n: each.sent.raw.decode() for n, each in enumerate(sent) if not each.body},
            sources={each.body: each.sources for each in sent if each.sources},
        )
        recipe = self._with_losses(recipe, link)
        body = recipe.join(raws)
        outline = Outline().extended([each.sent.facts for each in sent], raws)
        digest = hashlib.sha256(body).digest()
        return Request(recipe, raws, digest, len(body), recipe.settings(), outline)

    def _note(self, adjustment: str) -> None:
        self.settings.adjustments.append(adjustment)

    def _restore(
        self, pieces: list[SentBlock], chosen: set[BlockKey], is_all: bool
    ) -> list[SentBlock]:
        said = self.original.said
        found = history.restore(pieces, said, chosen, is_all=is_all)
        self._note("replay_restored")
        if any(each.is_summary for each in pieces):
            is_kept = any(each.is_summary for each in found)
            self._note("replay_behind_summary" if is_kept else "replay_summary_removed")
        cleared = [
            each
            for each in found
            if (each.mark.state, each.mark.cause) == ("cleared", CLEAR_TOOL_USES)
            and not (is_all or chosen.intersection(each.keys))
        ]
        for each in cleared:
            is_blank = each.type in history.BLANKABLE
            self._note("replay_blanked" if is_blank else "replay_server_results")
            self.settings.adjustments += ["replay_blanked_by_guess"] * each.mark.uncertain
        thinking = any(each.type in THINKING and each.keys[0] in chosen for each in said)
        self.settings.stop_editing(found, self.traits, thinking=thinking)
        return found

    def _unbind(
        self, pieces: list[SentBlock], before: list[SentBlock], account: Account
    ) -> list[SentBlock]:
        binds, unbound = self.traits.binds_thinking, history.bound_thinking(pieces, before)
        if binds is False or not unbound:
            return pieces
        if binds and account.binding_report and self.settings.drop_unbound_thinking():
            return pieces
        self._note("replay_thinking_stripped")
        return [each for place, each in enumerate(pieces) if place not in unbound]

    def _frame(self, endpoint: Endpoint) -> Recipe:
        """The bytes around the messages, with the headers and the address."""
        call, values = self.original.call, self.settings.values
        was, model = call.recipe, as_text(values.get("model"))
        went_to = was.address or implied_address(model)
        is_moved = (went_to.platform if went_to else Platform.name) != endpoint.platform.name
        # A log may not say which version was asked for. The first takes all that the others do.
        given = {VERSION: FIRST_VERSION} | was.headers
        if is_moved:
            self._note("replay_platform")
            model, given = first_party_id(call.row.model), {VERSION: given[VERSION]}
        elif went_to and went_to.region not in ("", endpoint.region):
            self._note("replay_platform")
        if problem := unsupported.in_settings(endpoint.platform, model, values):
            raise InvalidInput(f"{problem.field}: {problem.reason}", code=unsupported.CODE)
        betas = self._betas(() if is_moved else was.betas)
        is_alike = values == self.given and betas == was.betas and not (is_moved or was.inherited)
        # Untouched fields keep their own bytes, so that no number is rounded on the way.
        stored = wire.fields(was.inherited.encode() or b"{}")
        stored |= wire.fields((was.before + was.after).encode())
        fields: Json = {
            name: stored[name] if name in stored and value is self.given.get(name) else value
            for name, value in values.items()
        }
        address = None
        if endpoint.is_first_party:
            fields["model"] = model
        else:
            address = endpoint.address(model, stream=bool(values.get("stream")))
            if was.address and not (is_moved or address.known_as):
                address = replace(address, known_as=was.address.known_as)
            fields, given, _ = platform_form.of(endpoint, address, fields, given, betas)
        before, after = OPENING.decode(), f"],{wire.encode(fields)[1:].decode()}"
        if is_alike and address == was.address:
            before, after = was.before, was.after
        return Recipe(
            before, after, (), (), was.separator, betas=betas, headers=given, address=address
        )

    def _betas(self, given: tuple[str, ...]) -> tuple[str, ...]:
        """The original's betas, with those that the changes need or that a log did not keep."""
        needed = _needed_betas(self.settings.values, self.messages, given)
        if not given:
            return needed
        carriers = [pieces[0].carrier for pieces in _by_message(self.original.sent)]
        did_without = _needed_betas(self.given, carriers, given)
        return (*given, *(beta for beta in needed if beta not in did_without))

    def _with_losses(self, recipe: Recipe, link: ReplayLink) -> Recipe:
        """The recipe with what it lacks of the transcript, and whose doing that is."""
        original, was = self.original, self.original.call.recipe
        carried: defaultdict[int, set[int]] = defaultdict(set)
        for piece in self.pieces:
            carried[piece.source.message].update(
                () if piece.source.changed else piece.source.blocks
            )
        said = {each.source.message: each.carrier for each in original.said}
        said |= {each.source.message: each.carrier for each in original.summary}
        in_parts = {each.message for sources in recipe.sources.values() for each in sources} - {0}
        rewritten = {
            number: tuple(n for n in range(_length(said.get(number))) if n not in carried[number])
            for number in sorted(in_parts)
        }
        removed = {
            number: own
            for number, blocks in rewritten.items()
            if (own := tuple(n for n in blocks if n not in was.rewritten.get(number, ())))
        }
        summaries = [each.source.message for each in self.pieces if each.is_summary]
        summary = summaries[-1] if summaries else 0

        def reason(number: int) -> str | None:
            if number in carried:
                return None
            earlier = next((o.reason for o in was.omitted if o.first <= number <= o.last), None)
            if earlier and earlier != "compacted":
                return earlier
            return "compacted" if number < summary else REPLAY

        omitted = [
            Omission(numbers[0], numbers[-1], len(numbers), why)
            for why, group in groupby(original.path, reason)
            if why and (numbers := list(group))
        ]
        link = replace(link, removed=removed)
        return replace(
            recipe, rewritten=rewritten, omitted=tuple(omitted), summary=summary, replay=link
        )


def _by_message(pieces: Sequence[SentBlock]) -> list[list[SentBlock]]:
    return [list(group) for _, group in groupby(pieces, attrgetter("carrier"))]


def _carrier(pieces: list[SentBlock]) -> Carrier:
    """The message that these pieces make: their own if they are all of it, or else a new one."""
    own = pieces[0].carrier
    if [each.raw for each in pieces] == [each.raw for each in own.pieces()]:
        return own
    content = wire.array(each.raw for each in pieces)
    body = Body.of(wire.encode(wire.fields(own.sent.raw) | {"content": content}))
    sources = tuple(each.source for each in pieces)
    number = next((each.message for each in sources if each.message), own.number)
    return Carrier(body, number, sources=sources)


def _disjoint_ranges(numbers: list[int]) -> Ranges:
    """A message that is sent in parts gets ranges of its own, so that the others can be found."""
    counts = Counter(numbers)
    runs = groupby(numbers, lambda number: number if counts[number] > 1 else None)
    return tuple(each for _, run in runs for each in ranges.extend((), run))


def _length(message: Carrier | None) -> int:
    """How many blocks a message of the transcript has."""
    if message is None:
        return 0
    return len(message.sent.facts.blocks) + (len(message.cut.blocks) if message.cut else 0)


def _needed_betas(
    values: Json, messages: Sequence[Carrier], given: tuple[str, ...]
) -> tuple[str, ...]:
    sent = [Message(0, 0, 0, 0, each.sent.raw, each.sent.facts) for each in messages]
    options = Options(auto_compact=False, auto_cache=False)
    settings = Settings(wire.encode(values | {"betas": given}), options)
    needs = Needs(frozenset(Window(sent).features), binding_report=False)
    return envelope(settings, needs).betas
