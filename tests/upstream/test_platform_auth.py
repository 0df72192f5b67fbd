"""Each cloud's authentication, with dummy credentials, against a stand-in on loopback."""

import asyncio
import base64
import hashlib
import hmac
import ipaddress
import json
import re
import ssl
import sys
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import parse_qs, quote

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from store.upstream.auth import base
from tests.support.api import eventually
from tests.support.messages import SETTINGS, user
from tests.support.platforms import PROFILE, model_on, world_on
from tests.support.world import sqlite_only

pytestmark = pytest.mark.usefixtures("quick_changes")

SECRET = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"  # From AWS's published examples.
AWS_KEYS = {"aws_access_key_id": "AKIDEXAMPLE", "aws_secret_access_key": SECRET}
REPLY = {
    "role": "assistant",
    "content": [{"type": "text", "text": "Hi."}],
    "stop_reason": "end_turn",
}


class Seen(NamedTuple):
    target: str  # As it was on the wire.
    headers: dict
    body: bytes


class Cloud:
    """Answers every call, and gives out numbered tokens while `open` is set."""

    def __init__(self):
        self.calls, self.grants, self.open, self.refusals = [], [], asyncio.Event(), 0
        self.open.set()

    async def handle(self, request):
        if request.path.endswith("/openid-configuration"):
            tenant = f"{self.secure_url}/t1"
            ends = {"token_endpoint": f"{tenant}/token", "authorization_endpoint": f"{tenant}/a"}
            return web.json_response(ends | {"issuer": f"{tenant}/v2.0"})
        body = await request.read()
        if not request.path.endswith("/token"):
            headers = {name.lower(): value for name, value in request.headers.items()}
            self.calls.append(Seen(request.raw_path, headers, body))
            return web.json_response(REPLY)
        self.grants.append(parse_qs(body.decode()))
        await self.open.wait()
        if len(self.grants) <= self.refusals:
            return web.json_response({"error": "invalid_grant"}, status=400)
        token = {"access_token": f"token-{len(self.grants)}", "token_type": "Bearer"}
        return web.json_response(token | {"expires_in": 280})


@pytest.fixture(scope="module")
def private_key():
    return rsa.generate_private_key(65537, 2048)


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption())


@pytest.fixture
async def cloud(private_key, tmp_path, monkeypatch):
    name, now = x509.Name.from_rfc4514_string("CN=loopback"), datetime.now(UTC)
    days = (now - timedelta(1), now + timedelta(1))
    here = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    made = x509.CertificateBuilder(name, name, private_key.public_key(), 1, *days)
    made = made.add_extension(here, critical=False).sign(private_key, hashes.SHA256())
    file = tmp_path / "loopback.pem"
    file.write_bytes(made.public_bytes(serialization.Encoding.PEM) + pem(private_key))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(file))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(file)

    found, app = Cloud(), web.Application(client_max_size=8 << 20)
    app.router.add_route("*", "/{path:.*}", found.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    for context in (None, tls):
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    (_, plain), (_, secure) = runner.addresses
    found.url, found.secure_url = f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}"
    yield found
    found.open.set()
    await runner.cleanup()


def signature(method, target, headers, body, signed, scope):
    """SigV4, from AWS's description of it."""
    path, _, query = target.partition("?")
    lines = "".join(f"{name}:{headers[name]}\n" for name in signed.split(";"))
    request = [
        method,
        quote(path, safe="/~"),
        query,
        lines,
        signed,
        hashlib.sha256(body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest])
    return hmac.new(key, text.encode(), "sha256").hexdigest()


def test_the_independent_computation_gives_awss_published_signature():
    headers = {"host": "example.amazonaws.com", "x-amz-date": "20150830T123600Z"}
    found = signature(
        "GET", "/", headers, b"", "host;x-amz-date", "20150830/us-east-1/service/aws4_request"
    )
    assert found == "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"


def check_signed(seen, service):
    form = r"AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, signed, given = re.fullmatch(form, seen.headers["authorization"]).groups()
    assert scope == f"{seen.headers['x-amz-date'][:8]}/us-east-1/{service}/aws4_request"
    assert {"host", "x-amz-date"} <= set(signed.split(";"))
    assert given == signature("POST" if seen.body else "GET", *seen, signed, scope)
    return signed


@sqlite_only
@pytest.mark.parametrize(
    ("platform", "service"),
    [
        ("bedrock", "bedrock"),
        ("bedrock-messages", "bedrock-mantle"),
        ("aws", "aws-external-anthropic"),
    ],
)
async def test_requests_to_aws_are_signed(new_world, cloud, platform, service):
    keys = json.dumps(AWS_KEYS | {"aws_session_token": "session"}, indent=2)
    world = await world_on(new_world, platform, upstream_url=cloud.url, upstream_api_key=keys)
    for model, said in ((PROFILE, "Hi"), (model_on(platform), "é" * 700_000)):
        conversation = await world.create({"model": model})
        assert (await world.run(conversation, said))["status"] == "completed"
        await world.post(
            "/v1/messages?beta=true", SETTINGS | {"model": model, "messages": [user(said)]}
        )
    assert len(cloud.calls) == (5 if platform == "aws" else 4)  # It asks the Models API.
    if platform == "aws":
        await world.request("POST", "/v1/files", files={"file": ("a.txt", b"A file")})
        assert b"A file" in cloud.calls[-1].body
    for seen in cloud.calls:
        assert "x-amz-security-token" in check_signed(seen, service)
        assert seen.headers.get("anthropic-workspace-id") == (
            "wrkspc_1" if platform == "aws" else None
        )
    if platform == "bedrock":
        assert cloud.calls[1].target == f"/model/{PROFILE.replace('/', '%2F')}/invoke"


@sqlite_only
async def test_odd_model_ids_stay_one_signed_segment_of_the_path(new_world, cloud):
    keys = json.dumps(AWS_KEYS)
    world = await world_on(new_world, "bedrock", upstream_url=cloud.url, upstream_api_key=keys)
    models = ["a/../../b", "a%2Fb", "a?b=c#d", "a;b+c=d,e", "a[1m]", "a//b\\c~", 'a"{b}@c']
    for model in models:
        body = SETTINGS | {"messages": [user("Hi")]}
        await world.post("/v1/messages", body | {"model": model})
        del body["model"]
        await world.post(f"/bedrock/model/{quote(model, safe='')}/invoke", body)
        for seen in cloud.calls[-2:]:
            check_signed(seen, "bedrock")
            assert seen.target == f"/model/{quote(model, safe='')}/invoke"


def service_account(cloud, private_key):
    account = {"type": "service_account", "client_email": "onrecord@acme.example"}
    return account | {"private_key": pem(private_key).decode(), "token_uri": f"{cloud.url}/token"}


def entra_application(cloud, private_key):
    return {
        "tenant_id": "t1",
        "client_id": "c1",
        "client_secret": "s1",
        "authority": cloud.secure_url,
    }


@sqlite_only
@pytest.mark.parametrize(
    ("platform", "credential"), [("vertex", service_account), ("foundry", entra_application)]
)
async def test_a_token_is_fetched_once_and_renewed_while_calls_go_on(
    new_world, cloud, private_key, monkeypatch, platform, credential
):
    given = json.dumps(credential(cloud, private_key))
    world = await world_on(new_world, platform, upstream_url=cloud.url, upstream_api_key=given)
    monkeypatch.setattr(base, "_PAUSE_SECONDS", 3600)

    async def token_of_a_call():
        await world.post("/v1/messages", SETTINGS | {"messages": [user("Hi")]})
        return cloud.calls[-1].headers["authorization"]

    assert set(await asyncio.gather(*(token_of_a_call() for _ in range(5)))) == {"Bearer token-1"}
    (grant,) = cloud.grants
    if platform == "vertex":
        signed, _, proof = grant["assertion"][0].rpartition(".")
        proof = base64.urlsafe_b64decode(f"{proof}==")
        private_key.public_key().verify(proof, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    else:
        assert (grant["client_secret"], grant["scope"]) == (
            ["s1"],
            ["https://ai.azure.com/.default"],
        )

    cloud.open.clear()
    monkeypatch.setattr(base, "_PAUSE_SECONDS", 0)
    await token_of_a_call()
    await eventually(lambda: len(cloud.grants) == 2)
    assert [await token_of_a_call() for _ in range(3)] == ["Bearer token-1"] * 3
    assert len(cloud.grants) == 2
    monkeypatch.setattr(base, "_PAUSE_SECONDS", 3600)
    cloud.open.set()

    async def is_renewed():
        return await token_of_a_call() == "Bearer token-2"

    await eventually(is_renewed)


@sqlite_only
async def test_a_run_outlasts_a_failure_to_get_a_token(new_world, cloud, private_key):
    given, cloud.refusals = json.dumps(service_account(cloud, private_key)), 1
    world = await world_on(
        new_world, "google-cloud", upstream_url=cloud.url, upstream_api_key=given
    )
    conversation = await world.create()
    assert (await world.run(conversation, "Hi"))["status"] == "completed"
    failed, _ = await world.calls(conversation)
    assert (failed["status"], failed["lower_bound"], len(cloud.calls)) == ("failed", False, 1)
    assert "could not be renewed" in failed["error"]["message"]


@sqlite_only
@pytest.mark.parametrize(
    ("key", "headers"),
    [
        ("k1", {"x-api-key": "k1", "api-key": "k1"}),
        ("eyJa.b.c", {"authorization": "Bearer eyJa.b.c"}),
    ],
)
async def test_foundry_takes_a_key_or_a_token(new_world, cloud, key, headers):
    world = await world_on(new_world, "foundry", upstream_url=cloud.url, upstream_api_key=key)
    await world.run(await world.create(), "Hi")
    sent = cloud.calls[0].headers
    assert {
        name: sent[name] for name in sent.keys() & {"authorization", "x-api-key", "api-key"}
    } == headers


@sqlite_only
@pytest.mark.parametrize("platform", ["bedrock", "vertex"])
async def test_a_tenant_has_the_machines_identity_only_if_the_operator_allows_it(
    new_world, cloud, private_key, monkeypatch, tmp_path, platform
):
    # Each library looks at these first, and so at nothing else.
    file = tmp_path / "account.json"
    file.write_text(json.dumps(service_account(cloud, private_key) | {"project_id": "acme"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    for name, value in AWS_KEYS.items():
        monkeypatch.setenv(name.upper(), value)
    allowed = {"upstream_origins": cloud.url, "machine_identity_tenants": "trusted"}
    world = await new_world(**allowed)
    upstream = {"platform": platform, "region": "us-east-1", "project": "acme", "url": cloud.url}
    trusted, runs = await world.caller("admin", "trusted"), []
    for tenant in (world, trusted, world):
        await tenant.set_policy(upstream=upstream)
        runs.append(await tenant.run(await tenant.create({"model": model_on(platform)}), "Hi"))

    assert [run["status"] for run in runs] == ["failed", "completed", "failed"]
    assert "ONRECORD_MACHINE_IDENTITY_TENANTS" in runs[2]["error"]["message"]
    await world.post("/v1/messages", SETTINGS | {"messages": [user("Hi")]}, status=502)
    (seen,) = cloud.calls
    if platform == "bedrock":
        check_signed(seen, "bedrock")
    else:
        assert seen.headers["authorization"] == "Bearer token-1"


@sqlite_only
async def test_without_the_clouds_library_the_error_names_the_extra(new_world, monkeypatch):
    monkeypatch.setitem(sys.modules, "store.upstream.auth.aws", None)
    world = await world_on(new_world, "bedrock", upstream_api_key=json.dumps(AWS_KEYS))
    run = await world.run(await world.create(), "Hi")
    assert "`aws` extra" in run["error"]["message"]
