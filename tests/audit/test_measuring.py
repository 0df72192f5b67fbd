"""Measuring: never wrong, nearly always conclusive, kept as evidence, and within its bounds."""

import asyncio
import hashlib
import socket
import threading

import pytest
import typer
from typer.testing import CliRunner

from store.audit.measurement import background, measuring
from store.audit.measurement.group_testing import Sizes
from store.cli.commands import selftest
from store.db.statements import changed, update
from store.db.tables.audit import MeasuringTurn
from store.records import clock
from store.simulator import CLEARING_RULES, Reply, Rules, Simulator
from tests.audit import trials
from tests.audit.scenes import CLEARING, FILLER, part, tool_loop
from tests.context import view_cases as cases
from tests.support.commands import onrecord
from tests.support.messages import SETTINGS, TOOLS, tool_result, tool_use
from tests.support.verified import findings
from tests.support.world import sqlite_only
from workers import duties

RESULTS = ["Short", "First" + FILLER, "Second" + FILLER, "Third" + FILLER]
BETAS = ["context-management-2025-06-27"]


def results(view):
    return [(row["state"], row["basis"]) for row in view["blocks"] if row["type"] == "tool_result"]


def counts(world):
    return [each for each in world.sim.requests if each.path.endswith("count_tokens")]


@pytest.mark.parametrize("rule", CLEARING_RULES)
def test_measured_views_are_never_wrong_and_nearly_always_conclusive(rule):
    tally = trials.trial(rule, range(40))
    assert tally["wrong"] == 0
    assert tally["confirmed"] >= 0.97 * tally["attempted"] > 100
    assert tally["corrected"] > 10


def test_padding_that_happens_to_free_what_it_added_is_not_believed():
    assert trials.trial("stepped_skip_short", [154])["wrong"] == 0


def measured(sizes, rules, distort=lambda counted, variant: counted):
    """A tool loop answered by the simulator, then measured by counts that may be distorted."""
    edit = cases.clear_tools(1, trigger={"type": "tool_uses", "value": 1})
    managed = {"context_management": {"edits": [edit]}, "messages": cases.tool_loop(*sizes)}
    simulator = Simulator(rules)
    received = simulator.answer(SETTINGS | managed, BETAS)
    viewed = cases.Viewed(received.json, received.response)
    first, count = viewed.view, trials.counter(simulator, BETAS)
    reason, probes = trials.measure(viewed, received.response, lambda v: distort(count(v), v))
    assert (viewed.view != first) == (reason == "confirmed")
    return reason, probes, viewed.letters("tool_result")


def test_three_counts_confirm_a_right_guess():
    assert measured([20, 900, 900, 900], Rules()) == ("confirmed", 3, "sCcS")


@pytest.mark.parametrize("threshold", [30, 55, 80])
def test_a_result_just_under_a_hidden_threshold_is_trimmed_instead(threshold):
    sizes = [threshold - 1, threshold, 900, 900, 900]
    reason, _, letters = measured(sizes, Rules(min_result_chars=threshold))
    assert (reason, letters.lower()) == ("confirmed", "scccs")


@pytest.mark.parametrize(
    ("reason", "distort"),
    [
        ("not_reproduced", lambda sizes, _: Sizes(sizes.before_edits, sizes.before_edits)),
        ("count_mismatch", lambda sizes, _: Sizes(sizes.before_edits, sizes.before_edits - 450)),
        ("padding_interfered", lambda s, v: Sizes(s[0], s[1] - 99 * len(v.padded + v.trimmed))),
    ],
)
def test_counts_that_do_not_add_up_leave_the_view_inferred(reason, distort):
    assert measured([20, 900, 900, 900], Rules(), distort)[0] == reason


async def test_a_measurement_is_a_new_version_with_its_probes_and_leaves_all_else(world):
    conversation = await tool_loop(world, RESULTS)
    call = f"/v1/calls/{part('call', conversation, 5)}"
    first, transcript = await world.get(f"{call}/view"), await world.messages(conversation)
    assert results(first)[:3] == [
        ("seen", "inferred"),
        ("cleared", "derived"),
        ("cleared", "inferred"),
    ]

    auditor = await world.caller("auditor")
    view = await auditor.post(f"{call}/measure", headers={"idempotency-key": "once"})
    assert results(view)[:3] == [
        ("seen", "measured"),
        ("cleared", "derived"),
        ("cleared", "measured"),
    ]
    assert (view["version"], view["measurement"]["cleared_tool_use_ids"]) == (2, ["t2"])
    assert view == await world.get(f"{call}/view")
    assert view == await auditor.post(f"{call}/measure", headers={"idempotency-key": "once"})
    sent = [hashlib.sha256(each.body).hexdigest() for each in counts(world)]
    assert [probe["request_sha256"] for probe in view["measurement"]["probes"]] == sent
    assert await world.get(f"{call}/view", version=1) == first | {"versions": 2}
    await world.get(f"{call}/view", version=3, status=404)
    assert await world.messages(conversation) == transcript
    assert len(await world.calls(conversation)) == 5

    certain = await world.post(f"/v1/calls/{part('call', conversation, 2)}/measure")
    assert (certain["version"], certain["measurement"]["reason"]) == (1, "nothing_to_measure")
    await (await world.caller("admin", tenant="other")).post(f"{call}/measure", status=404)
    assert len(counts(world)) == 3
    both = await asyncio.gather(world.post(f"{call}/measure"), world.post(f"{call}/measure"))
    assert sorted(each["version"] for each in both) == [3, 4]
    assert await findings(world.store) == []


@sqlite_only
async def test_an_inconclusive_attempt_is_kept_and_claims_nothing(world, monkeypatch):
    conversation = await tool_loop(world, RESULTS)
    call = f"/v1/calls/{part('call', conversation, 5)}"
    first = await world.get(f"{call}/view")
    monkeypatch.setattr(measuring, "MAX_PROBES", 2)
    view = await world.post(f"{call}/measure")
    assert (view["measurement"]["reason"], len(counts(world))) == ("too_many_probes", 2)
    assert (view["version"], view["blocks"]) == (2, first["blocks"])
    assert len((await world.get(f"{call}/view"))["measurement"]["probes"]) == 2
    monkeypatch.undo()
    settled = await world.post(f"{call}/measure")
    world.sim.refused_betas = frozenset(BETAS)
    failed = await world.post(f"{call}/measure")
    assert failed["measurement"]["reason"] == "upstream_error"
    assert failed["blocks"] == settled["blocks"]


@sqlite_only
async def test_measurements_that_disagree_cancel_out(world):
    edit = cases.clear_tools(1, trigger={"type": "tool_uses", "value": 1})
    calls = cases.assistant(cases.use("a"), cases.use("b"))
    history = [cases.user(), calls, cases.user(cases.result("b"), cases.result("a"))]
    conversation = await world.create({"context_management": {"edits": [edit]}}, messages=history)
    call = f"/v1/calls/{(await world.run(conversation))['call_ids'][0]}"
    first = await world.get(f"{call}/view")
    assert (await world.post(f"{call}/measure"))["measurement"]["cleared_tool_use_ids"] == ["a"]
    world.sim.rules = Rules(parallel_order="result")
    view = await world.post(f"{call}/measure")
    assert view["measurement"]["reason"] == "contradicts_earlier"
    assert view["blocks"] == first["blocks"]
    assert (await world.post(f"{call}/measure"))["blocks"] == first["blocks"]


@sqlite_only
async def test_bound_thinking_does_not_stop_a_measurement(world):
    settings = {"model": "claude-opus-5-6", "thinking": {"type": "adaptive"}, "tools": TOOLS}
    edit = CLEARING | {"trigger": {"type": "input_tokens", "value": 300}}
    conversation = await world.create(settings | {"context_management": {"edits": [edit]}})
    world.sim.script(*([{"type": "thinking"}, tool_use(f"t{n}")] for n in range(4)))
    await world.run(conversation, "Look things up.")
    for number, content in enumerate(RESULTS):
        await world.run(conversation, [tool_result(f"t{number}", content)])
    view = await world.post(f"/v1/calls/{part('call', conversation, 5)}/measure")
    assert results(view)[0] == ("seen", "measured")
    assert view["measurement"]["probes"][-1]["thinking_replaced"]


@sqlite_only
async def test_a_call_through_the_gateway_is_measured_alike(world):
    managed = {"context_management": {"edits": [CLEARING]}, "tools": TOOLS}
    body = SETTINGS | managed | {"messages": cases.tool_loop(20, 900, 900, 900)}
    response = await world.request(
        "POST",
        "/v1/messages",
        body,
        headers={"anthropic-beta": BETAS[0], "anthropic-version": "2023-06-01"},
    )
    view = await world.post(f"/v1/calls/{response.headers['onrecord-call-id']}/measure")
    assert results(view)[:3:2] == [("seen", "measured"), ("cleared", "measured")]


async def test_background_measuring_is_opt_in_paced_and_out_of_the_way(new_world, monkeypatch):
    monkeypatch.setattr(background, "TURN_SECONDS", 3600)
    monkeypatch.setattr(background, "QUIET_SECONDS", 0)
    world = await new_world()
    other = (await world.serve(with_worker=False)).service

    async def versions_after_a_round(*, is_due=True):
        database = world.store.database
        if is_due and (turn := await database.get(MeasuringTurn, tenant=world.tenant)):
            await database.commit([update(turn, changed(turn, due_at=clock.now()))])
        await asyncio.gather(*(duties.measure(s.store, s.upstream) for s in (world.service, other)))
        calls = [call for call in await world.calls(conversation) if call["ended_at"]]
        return [(await world.get(f"/v1/calls/{call['id']}/view"))["version"] for call in calls]

    conversation = await tool_loop(world, RESULTS)
    await world.run(conversation, "The count stays as it is.")
    assert await versions_after_a_round() == [1] * 6
    await world.patch("/v1/tenant", {"policy": {"measure_in_background": True}})

    hold = threading.Event()
    world.sim.script(Reply("Slowly does it.", hold=hold))
    run = await world.run(conversation, "And again.", background=True)
    assert await versions_after_a_round() == [1] * 6
    hold.set()
    await world.ended(run)
    assert await versions_after_a_round() == [1, 1, 1, 2, 1, 1, 1]
    assert await versions_after_a_round(is_due=False) == [1, 1, 1, 2, 1, 1, 1]
    assert await versions_after_a_round() == [1, 1, 1, 2, 2, 1, 1]
    assert await versions_after_a_round() == [1, 1, 1, 2, 2, 1, 1]


@sqlite_only
async def test_the_selftest_asks_first_and_fails_when_the_model_disagrees(world, tmp_path):
    variables = world.variables | {"ONRECORD_DATA_DIR": str(tmp_path / "untouched")}
    command = typer.Typer()
    command.command()(selftest.selftest)
    declined = CliRunner().invoke(command, input="n\n", env=variables)
    assert (declined.exit_code, world.sent) == (1, [])
    assert "3 calls to claude-haiku-4-5" in declined.output
    assert "about $0.03" in declined.output
    with socket.create_server(("127.0.0.1", 0)) as service:
        taken = {"ONRECORD_METRICS_PORT": str(service.getsockname()[1])}
        said = await onrecord(variables | taken, "selftest", "--yes")
    assert "Measuring corrected" in said
    assert "agrees with the model for all 17 results" in said
    assert len(world.sent) == 3
    world.sim.script("I can see none.")
    assert "contradict the view" in await onrecord(variables, "selftest", "--yes", code=1)
    assert not (tmp_path / "untouched").exists()
