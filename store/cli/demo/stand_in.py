"""The demo's stand-in for a model. It chooses a dish from nothing but what it has in view."""

import re

from store.simulator import Reply
from store.simulator.log import Seen

CHILDRENS_MENU = "Children's favourites, the most popular first:"
_ALLERGEN = re.compile(r"severe (\w+) allergy")


def choose_dish(seen: Seen) -> Reply | None:
    """The most popular dish without an allergen that it knows of. None unless shown the menu."""
    menus = [each.text for each in seen.shown if CHILDRENS_MENU in each.text]
    if not menus or seen.shown[-1].type != "tool_result":
        return None
    allergens = set(_ALLERGEN.findall(seen.text))
    dishes = menus[-1].partition(CHILDRENS_MENU)[2].strip().splitlines()
    chosen = next(dish for dish in dishes if not any(each in dish for each in allergens))
    reason = "".join(f" It has no {each} in it." for each in sorted(allergens))
    return Reply(f"I suggest the {chosen.partition(':')[0].lower()}.{reason}")
