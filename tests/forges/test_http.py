"""What every forge shares, against small servers on loopback."""

import hmac
import json
import ssl
from datetime import timedelta
from email.utils import format_datetime
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import REGISTRY

from forges import http
from forges.base import GitRemote
from forges.errors import BadPayload, BadSignature, Denied, Invalid, Unavailable
from forges.git import Git, GitFailed
from forges.registry import parse_webhook
from forges.reviews import BODY_LIMIT, with_findings
from forges.setup import guess_provider
from rules.facts import InlineComment
from tests.forges.fakes.model import now
from tests.forges.fakes.server import Reply, refusal, serving
from tests.forges.people import BOT, NAME, People, Site


def nowhere(provider, address="http://127.0.0.1", path="acme/api"):
    return People(Site(provider, address, {BOT: "the-token"}, http=None), path)


async def send(url, *calls):
    """Gives the last reply."""
    pool = http.Pool("plumbing")
    async with pool.client:
        for method, path in calls or [("GET", "/")]:
            reply = await http.Http(pool, url, http.Token("the-token")).send(method, path)
    return http.decoded(reply), pool


@pytest.mark.parametrize(
    ("reply", "kind", "wait"),
    [
        (refusal(429, "Slow down", **{"Retry-After": 7}), Unavailable, 7),
        (refusal(403, "Slow down", **{"Retry-After": 7}), Unavailable, 7),
        (refusal(403, "You have exceeded a secondary rate limit"), Unavailable, 60),
        (refusal(429, "", **{"Retry-After": "soon"}), Unavailable, 60),
        (Reply(502, b"<html>"), Unavailable, None),
        (Reply(200, b"<html>Sign in"), Unavailable, None),
        (refusal(403, "Forbidden", **{"X-RateLimit-Remaining": 12}), Denied, None),
        (refusal(401, "Bad credentials"), Denied, None),
        (refusal(302, "", Location="/"), Denied, None),
        (refusal(422, "Validation Failed"), Invalid, None),
    ],
)
async def test_failures_are_sorted_by_what_to_do(reply, kind, wait):
    with serving(lambda _: reply) as url, pytest.raises(kind) as raised:
        await send(url)
    assert getattr(raised.value, "retry_after", None) == wait


async def test_a_limit_that_ends_at_a_time_is_waited_out():
    end = now() + timedelta(hours=1)
    for headers in (
        {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(end.timestamp())},
        {"Retry-After": format_datetime(end, usegmt=True)},
    ):
        with serving(lambda _, h=headers: refusal(403, "", **h)) as url, pytest.raises(Unavailable) as raised:
            await send(url)
        assert 3400 < raised.value.retry_after <= 3600
    assert REGISTRY.get_sample_value("tatara_forge_quota_remaining", {"project": "plumbing", "resource": "core"}) == 0


async def test_a_forge_that_is_down_is_unavailable():
    with serving(lambda _: Reply()) as url:
        pass
    with pytest.raises(Unavailable, match="ConnectError"):
        await send(url)


async def test_a_redirected_write_stays_a_write_and_the_token_stays_home():
    strangers = []
    with serving(lambda request: strangers.append(request) or Reply()) as elsewhere:
        moves = {"/old": "/new", "/away": elsewhere}
        with serving(
            lambda r: refusal(301, "", Location=moves[r.path]) if r.path in moves else Reply(200, r.method)
        ) as url:
            assert (await send(url, ("POST", "/old")))[0] == "POST"
            with pytest.raises(Denied, match="redirects"):
                await send(url, ("GET", "/away"))
    assert strangers == []


async def test_git_takes_the_token_to_no_other_host(tmp_path):
    strangers = []
    with (
        serving(lambda request: strangers.append(request) or Reply()) as elsewhere,
        serving(lambda r: refusal(301, "", Location=f"{elsewhere}{r.path}?service=git-upload-pack")) as url,
    ):
        git = Git(tmp_path).signed_in(GitRemote(url=f"{url}/api.git", authorization="Basic the-token"))
        await git("init", "--bare")
        with pytest.raises(GitFailed, match="301"):
            await git("ls-remote", "forge")
    assert strangers == []


async def test_etags_are_used_and_their_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(http, "ETAG_CACHE_BYTES", 50_000)
    statuses = []

    def answer(request):
        statuses.append(304 if request.headers.get("if-none-match") == request.path else 200)
        return Reply(statuses[-1], None if statuses[-1] == 304 else "x" * int(request.path[1:]), {"ETag": request.path})

    with serving(answer) as url:
        body, pool = await send(
            url, *(("GET", f"/{size}") for size in (20_000, 20_001, 20_002, 90_000, 20_000, 20_000))
        )
    assert statuses == [200] * 5 + [304] and body == "x" * 20_000 and pool.tagged.currsize <= 50_000


async def test_the_proxy_comes_from_the_environment(monkeypatch):
    with serving(lambda _: Reply(200, "direct")) as forge, serving(lambda request: Reply(200, request.path)) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert (await send(forge))[0] == f"{forge}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert (await send(forge))[0] == "direct"


async def test_a_private_authority_is_trusted_only_when_named(monkeypatch, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=forge")
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now() - day, now() + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem, file = serialization.Encoding.PEM, tmp_path / "forge.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    with serving(lambda _: Reply(200, "trusted"), tls) as url:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            await send(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert (await send(url))[0] == "trusted"


async def test_a_forge_is_kept_until_its_settings_change(catalog, forges, connect):
    people = nowhere("gitea")
    first = connect(people)
    assert connect(people, token="the-token") is first
    second = connect(people, token="rotated\n")
    assert second is not first and second.http.pool is first.http.pool
    for project, repo in ((NAME, "removed"), ("removed", NAME)):
        with pytest.raises(Denied, match="removed"):
            forges.of(project, repo)
    with pytest.raises(Denied) as raised:
        connect(people, token="two\nlines")
    assert "lines" not in str(raised.value)


async def test_a_forge_below_a_path_is_found(connect):
    replies = {"/git/api/v1/version": {"version": "1.25"}, "/git/api/v1/repos/acme/api/issues": []}
    with serving(lambda r: Reply(200, replies[r.path]) if r.path in replies else Reply(404, b"")) as url:
        assert await guess_provider(f"{url}/git/acme/api") == ("gitea", f"{url}/git")
        assert await guess_provider(f"{url}/acme/api") is None
        assert await connect(nowhere("gitea", f"{url}/git")).issues("open", 1, 1) == []


def deliver(provider, body, event="issues"):
    signature = hmac.new(b"s3cret", body, "sha256").hexdigest()
    headers = {"X-Gitea-Signature": signature, "X-Hub-Signature-256": f"sha256={signature}", "X-Gitlab-Token": "s3cret"}
    headers |= {"X-Gitea-Event": event, "X-GitHub-Event": event}
    return parse_webhook(nowhere(provider).tenant(webhook_secret="s3cret"), headers, body)


OURS = {"repository": {"full_name": "Acme/API"}, "project": {"path_with_namespace": "Acme/API"}, "object_kind": "issue"}
MALFORMED = OURS | {"issue": {"number": "seven"}, "object_attributes": {"iid": None}}


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"payload=%7B%7D",
        b"\xff\xfe\xfd",
        b"[]",
        b"[" * 100_000,
        json.dumps(OURS).encode(),
        json.dumps(MALFORMED).encode(),
    ],
    ids=["empty", "form", "binary", "list", "deep", "incomplete", "malformed"],
)
def test_a_signed_webhook_that_cannot_be_read(provider, body):
    with pytest.raises(BadPayload):
        deliver(provider, body)


def test_an_unknown_event_is_no_hint_and_an_unknown_action_is_a_change(provider):
    assert deliver(provider, json.dumps(OURS | {"object_kind": "new"}).encode(), "new") == []
    payload = OURS | {"action": "new", "issue": {"number": 7}, "object_attributes": {"iid": 7, "action": "new"}}
    assert [(str(hint.ref), hint.what) for hint in deliver(provider, json.dumps(payload).encode())] == [
        ("sample#7", "changed")
    ]


@pytest.mark.parametrize("signature", [None, "", "sha256=", "ünïcode"])
def test_the_signature_is_checked_before_the_body_is_read(provider, signature):
    names = () if signature is None else ("X-Gitea-Signature", "X-Hub-Signature-256", "X-Gitlab-Token")
    with pytest.raises(BadSignature):
        parse_webhook(nowhere(provider).tenant(webhook_secret="s3cret"), dict.fromkeys(names, signature), b"[")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 61_000), st.lists(st.integers(0, 70_000), max_size=30))
def test_findings_are_cut_only_as_far_as_they_must_be(size, sizes):
    text = with_findings("b" * size, [InlineComment(path=None, line=None, body="f" * n) for n in sizes])
    assert text.startswith("b" * size)
    assert len(text) == min(BODY_LIMIT, size + sum(n + 2 for n in sizes))


def test_a_path_stays_inside_its_code_span():
    assert with_findings("", [InlineComment(path="a`\n/merge", line=1, body="Hm")]) == "\n\n`a  /merge:1`\n\nHm"
