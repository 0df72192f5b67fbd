"""The demo's script. The simulator clears and compacts, and all lines but the dish are fixed."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import httpx2

from store.cli.demo import tool_results
from store.cli.demo.stand_in import CHILDRENS_MENU, choose_dish
from store.context.wire import Json
from store.simulator import Reply, Simulator

CUSTOMER = "customer-1042"
FACT = tool_results.ALLERGY
CHOICE = "I suggest the"
PINNING = {"pin_tools": ["get_profile"]}

_TITLE = "Late box, and a meal swap"
_FAVOURITES = (
    f"{CHILDRENS_MENU}\n"
    "Satay noodles with peanut sauce: 20 minutes, 610 kcal.\n"
    "Cheesy tomato orzo: 25 minutes, 580 kcal."
)
_TOOL_NAMES = ("get_profile", "get_orders", "track_box", "search_menu", "read_policy", "update_box")
SETTINGS: Json = {
    "model": "claude-opus-5-5",
    "max_tokens": 2048,
    "system": "You are the support agent of a meal-kit company. Check the records before you act.",
    "tools": [
        {"name": name, "description": name.replace("_", " "), "input_schema": {"type": "object"}}
        for name in _TOOL_NAMES
    ],
    "context_management": {
        "edits": [
            {
                "type": "clear_tool_uses_20250919",
                "trigger": {"type": "input_tokens", "value": 15_000},
                "keep": {"type": "tool_uses", "value": 3},
                "clear_at_least": {"type": "input_tokens", "value": 2000},
                "exclude_tools": ["read_policy"],
            },
            {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}},
        ]
    },
}
_SUMMARY = (
    f"The customer ({CUSTOMER}) reported that order 48210 arrived a day late. It stayed cold, and"
    " they were given a 20% credit. A dish was suggested in place of next week's lamb. They"
    " are now asking about pausing deliveries in February, and the policy has been read."
)


@dataclass(frozen=True)
class ScriptedTurn:
    """The customer speaks, the agent uses tools one after another, and then answers."""

    customer: str
    answer: str | None  # None where the stand-in model decides.
    tools: list[tuple[str, Json, str]] = field(default_factory=list)  # Name, input and result.


def _main_turns(rng: random.Random) -> Iterator[ScriptedTurn]:
    yield ScriptedTurn(
        "Hello, this week's box came a day late. Is the food still safe?",
        "I'm sorry about that. The box was held at the hub overnight, but it stayed under 6 C the"
        " whole way, so everything in it is safe to cook.",
        [
            ("get_profile", {"customer": CUSTOMER}, tool_results.profile(CUSTOMER)),
            ("get_orders", {"customer": CUSTOMER}, tool_results.orders(rng, 70)),
            ("track_box", {"order": 48210}, tool_results.tracking(rng, 96)),
        ],
    )
    yield ScriptedTurn(
        "Good. Do I get anything for the delay?",
        "Yes. I have put a 20% credit on your account, which comes off your next box.",
        [
            ("read_policy", {"topic": "delays"}, tool_results.policy(rng, "Late deliveries", 260)),
            (
                "update_box",
                {"credit": "20%"},
                "A credit of 20% will come off order 48247, due on 5 January.",
            ),
        ],
    )
    yield ScriptedTurn(
        "Thanks. The children won't eat next week's lamb. What could we have instead?",
        None,
        [("search_menu", {"for": "children"}, tool_results.menu(rng, 90, _FAVOURITES))],
    )
    yield ScriptedTurn(
        "We are away for most of February. Can we pause without losing our price?",
        "You can pause for up to eight weeks and keep your price. Shall I pause from 2 February?",
        [
            ("read_policy", {"topic": "pauses"}, tool_results.policy(rng, "Pausing a plan", 370)),
            ("read_policy", {"topic": "prices"}, tool_results.policy(rng, "Price guarantees", 360)),
        ],
    )
    yield ScriptedTurn(
        "Yes please, for three weeks.",
        "Your plan is paused from 2 February and starts again on 23 February.",
        [("update_box", {"pause_weeks": 3}, "Deliveries on 2, 9 and 16 February are skipped.")],
    )
    yield ScriptedTurn("That's everything, thank you.", "You're welcome. Enjoy your meals!")


def _other_conversations(rng: random.Random) -> Iterator[tuple[str, str, list[ScriptedTurn]]]:
    tracked = [("track_box", {"order": 48391}, tool_results.tracking(rng, 30))]
    yield (
        "customer-2210",
        "Where is my box?",
        [
            ScriptedTurn(
                "Where is my box?", "It is on the van, and should reach you before six.", tracked
            ),
            ScriptedTurn(
                "Can the driver leave it next door?", "Yes, I have added that to the delivery note."
            ),
        ],
    )
    browsed = [("search_menu", {"page": page}, tool_results.menu(rng, 150)) for page in range(1, 7)]
    yield (
        "customer-3087",
        "Quick vegetarian dinners",
        [
            ScriptedTurn(
                "What is vegetarian and quick?",
                "Try the halloumi with slaw, or the miso tofu.",
                browsed,
            )
        ],
    )
    yield (
        CUSTOMER,
        "Change of delivery day",
        [
            ScriptedTurn(
                "Could we have Wednesdays instead?",
                "Wednesdays are full for now. You are on the list.",
            )
        ],
    )


async def tell(api: httpx2.AsyncClient, sim: Simulator) -> str:
    """Fill a service with the demo's conversations, and give the id of the main one.

    `api` carries the service's address and a key, and `sim` is the simulator behind it.
    """
    for customer, title, turns in _other_conversations(random.Random(0)):
        await _play(api, sim, customer, title, turns)
    return await _play(api, sim, CUSTOMER, _TITLE, _main_turns(random.Random(0)))


async def retell_with_pin(api: httpx2.AsyncClient, sim: Simulator) -> str:
    """Play the main conversation again with the customer's profile pinned, and give its id."""
    turns = _main_turns(random.Random(0))
    return await _play(api, sim, CUSTOMER, f"{_TITLE}, with a pin", turns, options=PINNING)


async def _play(
    api: httpx2.AsyncClient,
    sim: Simulator,
    customer: str,
    title: str,
    turns: Iterable[ScriptedTurn],
    **fields: object,
) -> str:
    async def post(path: str, **body: object) -> Json:
        answer: Json = (await api.post(path, json=body)).raise_for_status().json()
        return answer

    async def run(content: str | list[Json], line: str | list[Json] | None) -> Json:
        # A run that pauses at a summary makes two calls, so the line is not used up by the first.
        sim.responder = (lambda _: Reply(line, summary=_SUMMARY)) if line else choose_dish
        return await post(runs, messages=[{"role": "user", "content": content}])

    created = await post(
        "/v1/conversations", settings=SETTINGS, user=customer, title=title, **fields
    )
    runs = f"/v1/conversations/{created['id']}/runs"
    for turn in turns:
        content: str | list[Json] = turn.customer
        for name, arguments, result in turn.tools:
            asked = await run(content, [{"type": "tool_use", "name": name, "input": arguments}])
            (call,) = asked["pending_tool_use_ids"]
            content = [{"type": "tool_result", "tool_use_id": call, "content": result}]
        await run(content, turn.answer)
    sim.responder = choose_dish  # For replays.
    return str(created["id"])
