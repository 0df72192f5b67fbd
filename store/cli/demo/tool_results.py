"""What the demo's tools return: a meal-kit company's records, generated from a seed."""

import random
from datetime import date, timedelta

ALLERGY = "severe peanut allergy"

_STYLES = ("Roasted", "Braised", "Grilled", "Smoky", "Herbed", "Glazed", "Spiced", "Lemon")
_MAINS = ("chicken", "salmon", "tofu", "lamb", "aubergine", "cod", "halloumi", "lentil")
_SIDES = ("couscous", "flatbread", "wild rice", "orzo", "slaw", "gnocchi", "polenta", "greens")
_EXTRAS = ("yoghurt", "mint", "harissa", "dill", "feta", "miso", "lime", "fennel", "capers")
_SCANS = ("Packed", "Left the depot", "Sorted at the hub", "On the van", "Held at the hub")
_TOPICS = ("late delivery", "a missing item", "damaged packaging", "a warm box", "a double charge")
_REMEDIES = ("a credit for the meal", "a refund of the box", "a free redelivery", "a 20% credit")


def _dish(rng: random.Random) -> str:
    return f"{rng.choice(_STYLES)} {rng.choice(_MAINS)} with {rng.choice(_SIDES)}"


def profile(customer: str) -> str:
    return (
        f"Customer {customer}. Family plan, 4 meals a week, delivered on Tuesdays.\n"
        f"Dietary note: one child has a {ALLERGY} and carries adrenaline.\n"
        "Prefers mild dishes. Leave the box in the porch. Member for 3 years, no open disputes."
    )


def orders(rng: random.Random, weeks: int) -> str:
    return "\n".join(
        f"Order {48210 - week * 37}, {date(2026, 12, 29) - timedelta(weeks=week)}:"
        f" {'; '.join(_dish(rng) for _ in range(4))}. Paid {rng.uniform(52, 71):.2f}."
        for week in range(weeks)
    )


def tracking(rng: random.Random, scans: int) -> str:
    return "\n".join(
        f"{hour // 4:02}:{hour % 4 * 15:02} {rng.choice(_SCANS)}, bay {rng.randint(1, 40)},"
        f" box temperature {rng.uniform(2, 6):.1f} C, scanner {rng.randint(1000, 9999)}."
        for hour in range(scans)
    )


def menu(rng: random.Random, dishes: int, featured: str = "") -> str:
    lines = [
        f"{_dish(rng)}: {rng.randint(15, 45)} minutes, {rng.randint(420, 780)} kcal, with"
        f" {', '.join(rng.sample(_EXTRAS, 3))}. {rng.randint(20, 900)} in stock."
        for _ in range(dishes)
    ]
    return "\n".join([featured, *lines]).strip()


def policy(rng: random.Random, title: str, clauses: int) -> str:
    lines = (
        f"{number}. Where a customer reports {rng.choice(_TOPICS)} within {rng.randint(2, 14)}"
        f" days, and has had fewer than {rng.randint(2, 5)} such claims in the past year, an"
        f" agent may offer {rng.choice(_REMEDIES)} without approval. Note the order and cause."
        for number in range(1, clauses + 1)
    )
    return "\n".join([title, *lines])
