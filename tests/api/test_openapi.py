"""The OpenAPI document is complete, and Schemathesis finds nothing that contradicts it."""

import asyncio
import inspect
import os
import re

import hypothesis
import pytest
import requests
import schemathesis
from hypothesis import strategies
from schemathesis.checks import not_a_server_error
from schemathesis.errors import FailureGroup
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.api.requests import ALSO, NAMING, REFUSED, Holdings, every_route, fields, send
from tests.support.world import sqlite_only

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
# The suite makes a short pass. FUZZ_EXAMPLES=200 makes a long one, on both databases.
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "3"))
BACKENDS = ["sqlite", "postgres"] if "FUZZ_EXAMPLES" in os.environ else ["sqlite"]


def fuzz(operation, route, owner, url, session):
    """Valid and invalid requests. The path's ids are real, and the others are half of the time."""
    naming = [(place, name) for place, name, _, text in fields(route) if text and name in NAMING]
    cases = [operation.as_strategy(mode) for mode in schemathesis.GenerationMode]
    failures = []

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.one_of(cases), strategies.booleans())
    def check(case, is_all_real):
        for place, name in naming:
            part = getattr(case, "path_parameters" if place == "path" else place)
            if isinstance(part, dict) and name in part and (place == "path" or is_all_real):
                part[name] = owner.ids[NAMING[name]]
        headers = {"authorization": f"Bearer {owner.api.key}"}
        try:
            case.call_and_validate(url, session, headers, checks=CHECKS)
        except FailureGroup as failure:  # Hypothesis would retry it on a store that has moved on.
            failures.append(f"{operation.label}: {failure.message}")

    check()
    return failures[:1]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.timeout(60 * EXAMPLES)
# The service draws its retry delays from `random`, on another thread.
@pytest.mark.filterwarnings("ignore:Do not use the `random` module")
async def test_schemathesis_finds_no_failure_and_no_answer_outside_the_schema(world, quick_changes):
    schema = schemathesis.openapi.from_dict(await world.get("/openapi.json"))
    schema.validate()
    failures, owners = [], {}
    with requests.Session() as session:
        session.trust_env = False
        for number, route in enumerate(every_route()):
            operation = schema[route.path][route.method]
            for role in sorted({"admin", "user"} & route.roles or {"admin"}):
                if role not in owners:
                    admin = await world.caller("admin", f"tenant{number}")
                    owners[role] = await Holdings.of(world, admin, role)
                response = await send(route, owners[role])
                assert response.status_code == REFUSED.get(route.handler.__name__, 200), (
                    response.text
                )
                operation.validate_response(response)
                arguments = (operation, route, owners[role], world.url, session)
                failures += await asyncio.to_thread(fuzz, *arguments)
            if route.method != "GET":  # Whatever the generated requests have done stays behind.
                owners.clear()
    assert not failures, "\n\n".join(failures)


@sqlite_only
async def test_every_route_is_described(world):
    document = await world.get("/openapi.json")
    operations = [document["paths"][route.path][route.method.lower()] for route in every_route()]
    assert len({each["operationId"] for each in operations}) == len(operations)
    for route, operation in zip(every_route(), operations, strict=True):
        name, source = operation["operationId"], inspect.getsource(route.handler)
        assert operation["summary"], name
        assert "200" in operation["responses"] or name in REFUSED, name
        assert "requestBody" in operation or "body" not in ALSO.get(name, ()), name
        for header in re.findall(r'request.headers.get\("([a-z-]+)"', source):
            assert header in {each["name"].lower() for each in operation["parameters"]}, name
