"""People sign in through a real provider, and are themselves from then on."""

import asyncio
import secrets
from datetime import timedelta
from urllib.parse import quote

import pytest

from tests.coordinator.conftest import document
from tests.server.harness import DEV, SOURCE, ServerHarness, event
from tests.server.issuer import AUDIENCE, GITLAB, Issuer
from tests.server.provider import SECRET, account, token_of, visitor
from tests.support.waiting import eventually
from towpath.model.documents.validation import Invalid, validate_strictly
from towpath.model.errors import InputError
from towpath.model.events import facts
from towpath.model.events.requests import FreezeRequest, SignOutRequest
from towpath.rules.auth.access import Refusal
from towpath.rules.auth.people import name_of
from towpath.runtime.settings.serve import ServeSettings
from towpath.server.auth import people

FREEZE, APPROVAL = "towpath.freeze.requested.v1", "towpath.approval.requested.v1"


async def whoami(server, token):
    answer = await server.get("/v1/identity", token)
    return answer.json["name"] if answer.status == 200 else f"{answer.status} {answer.message}"


async def renew(server, token):
    return await server.call("POST", "/v1/session/renewal", token)


async def test_two_members_of_a_group_are_two_approvers_with_their_own_names_limits_and_ids(server, provider):
    provider.accounts["max"] = account("Max", "sre", "dev")
    await provider.start()
    await provider.admit("developers", "dev", roles=["approve"])
    gated = DEV | {"approval": {"by": ["on-call", "developers"], "count": 2}}
    await server.configure(document("Pipeline", "shop", source=SOURCE, environments=[gated]))
    ann, bob, max_ = [await token_of(server, name) for name in provider.accounts]
    await server.release(max_)
    await server.prepare("lab", "1")
    approval = event(APPROVAL, app="shop", version="1", environment="dev")

    async def is_prepared():
        return (await server.hub.state()).rollout_of("1", "dev").legs["lab/dev"].preparation

    await eventually(is_prepared)
    # With one id for all: nobody gets another's answer.
    assert [(await server.post(one, approval)).message for one in (max_, ann, ann, bob)] == [
        "max@example.com made this release, so someone else must approve it",
        *["ann@example.com approved shop 1 in dev"] * 2,
        "bob@example.com approved shop 1 in dev",
    ]
    await server.hub.order("lab", "apply", "1")
    answered = (await server.facts(facts.RequestAnswered))[0]
    assert (answered.by, answered.via) == ("max@example.com", "serve")
    assert answered.person.identities == ["developers", "on-call"]
    for path in ("/history", "/apps/shop/reports/1/result?env=dev"):
        assert "bob@example.com" in (await server.get(path, ann)).text

    await server.start(**provider.serve, events_per_minute=1)
    assert [(await server.post(one, event(FREEZE))).status for one in (ann, ann, bob)] == [200, 429, 200]


async def test_a_session_works_at_any_replica_until_its_roles_go_or_it_is_signed_out(server, provider):
    await provider.start("client_secret_post")
    replica = ServerHarness(server.hub, server.session)
    await replica.start(**provider.serve)
    try:
        async with visitor(server) as browser:
            back = await browser.authorize("ann")
            await browser.call("GET", back.replace(server.url, replica.url))
            ann, other = browser.token, await token_of(server, "ann")
            await server.start(**provider.serve)
            assert [await whoami(one, ann) for one in (server, replica)] == ["ann@example.com"] * 2

            await provider.admit("on-call", "sre", roles=["read"])
            assert "lacks the role freeze" in (await replica.post(ann, event(FREEZE))).message
            await provider.admit("on-call", "other")
            assert "no Identity's `oidc` admits ann@example.com" in await whoami(replica, ann)

            assert (await browser.call("POST", "/sign-out")).status == 403
            assert (await browser.post("/sign-out")).json == {"then": "/signed-out"}
            await provider.admit("on-call", "sre", roles=["read"])
            await server.start(**provider.serve)
            assert browser.token is None
            assert {await whoami(one, ann) for one in (server, replica)} == {"401 the session was signed out"}
            assert (await renew(replica, ann)).status == 401
            assert await whoami(replica, other) == "ann@example.com"
    finally:
        await replica.stop()
    assert "not this server's" in await whoami(server, other[:40] + other[40:].swapcase())
    await server.start()
    assert "signs nobody in" in await whoami(server, other)


async def test_a_sign_out_waits_for_a_coordinator_and_only_a_server_can_ask(server, provider, monkeypatch):
    await provider.start("none")
    ann = await token_of(server, "ann")
    forged = SignOutRequest(session="0", name="ann@example.com", until="2100-01-01T00:00Z")
    assert "only a server" in (await server.hub.ask(forged)).message
    assert (await server.post(ann, event(forged.event_type, **forged.to_json()))).status == 400

    await server.hub.stop()
    monkeypatch.setattr(people, "SIGN_OUT_TIMEOUT", timedelta(milliseconds=200))
    assert (await server.call("DELETE", "/v1/session", ann)).status == 504
    server.hub.start()

    async def has_ended():
        return "signed out" in await whoami(server, ann)

    await eventually(has_ended)


@pytest.mark.parametrize("full_id_tokens", [False, True])
async def test_a_session_follows_the_provider_outlasts_its_outage_and_expires(
    server, provider, full_id_tokens
):
    provider.accounts["eve"] = account("eve", "sre", *(secrets.token_hex(16) for _ in range(300)))
    provider.change(fullIdTokens=full_id_tokens)
    await provider.start()
    ann, bob, eve = [await token_of(server, name) for name in provider.accounts]
    provider.accounts["bob"]["groups"] = []
    del provider.accounts["eve"]
    provider.change()
    assert await whoami(server, eve) == "eve@example.com"

    provider.pass_minutes(6)
    due = await server.get("/v1/identity", ann)
    assert (due.status, "towpath-renew" in due.headers) == (401, True)
    assert "admits bob@example.com" in (await renew(server, bob)).message
    assert (await renew(server, eve)).message == "the provider has ended the session: invalid_grant"
    ann = (await renew(server, ann)).json["token"]

    provider.change(isDown=True)
    provider.pass_minutes(30)
    ann = (await renew(server, ann)).json["token"]
    assert await whoami(server, ann) == "ann@example.com"
    provider.pass_minutes(40)
    assert (await renew(server, ann)).status == 503
    provider.change(isDown=False)
    ann = (await renew(server, ann)).json["token"]
    assert await whoami(server, ann) == "ann@example.com"

    provider.change(refreshes=False)
    unchecked = await token_of(server, "ann")
    provider.pass_minutes(11 * 60)
    assert (await renew(server, ann)).message == "the session has expired"
    assert await whoami(server, unchecked) == "ann@example.com"
    provider.pass_minutes(61)
    assert await whoami(server, unchecked) == "401 the session has expired"


async def test_only_the_browser_that_began_a_sign_in_can_finish_it_and_only_here(server, provider, capfd):
    provider.accounts["eve"] = account("ann", "sre", email_verified=False)
    await provider.start()
    async with visitor(server) as ann, visitor(server) as bob:
        anns, bobs = await ann.authorize("ann"), await bob.authorize("bob")
        assert "not begun in this browser" in (await ann.call("GET", bobs)).text
        swapped = f"{bobs.partition('&')[0]}&{anns.partition('&')[2]}"
        assert "refused the code" in (await ann.call("GET", swapped)).text
        elsewhere = (await ann.authorize("ann")).replace("localhost", "other")
        assert "from another provider" in (await ann.call("GET", elsewhere)).text
        late = await ann.authorize("ann")
        provider.pass_minutes(11)
        assert "took too long" in (await ann.call("GET", late)).text
        assert ann.token is None

        for back, path in (
            ("/history?app=a", "/history?app=a"),
            ("//a.example", "/"),
            ("/\\a", "/"),
            ("@a", "/"),
        ):
            answer = await ann.sign_in("ann", f"/sign-in/start?back={quote(back, safe='')}")
            assert answer.headers["location"] == server.url + path
        await ann.call("GET", "/sign-in/callback?error=access_denied")
        assert await whoami(server, ann.token) == "ann@example.com"
        for query in ("challenge=short", f"challenge={'a' * 43}&port=1@a.example"):
            assert (await ann.call("GET", f"/sign-in/start?{query}")).status == 400

    for name, cause in (("eve", "ann@example.com is verified"), ("nobody", "access_denied")):
        async with visitor(server) as one:
            assert (cause in (await one.sign_in(name)).text, one.token) == (True, None)
    (provider.folder / "secret").write_text("MARKER")
    async with visitor(server) as one:
        text = (await one.sign_in("ann")).text
    assert "clientSecretFile" in text
    assert not any(secret in text + "".join(capfd.readouterr()) for secret in ("MARKER", SECRET))
    (provider.folder / "secret").unlink()
    with pytest.raises(InputError, match="secret: No such file"):
        await server.start(**provider.serve)


async def test_a_code_is_bound_to_its_attempt_even_if_the_provider_ignores_pkce(server, issuer):
    await server.configure(document("Identity", "sre", oidc=[issuer.rule(sub="ann")]))
    issuer.discovery = {"token_endpoint": f"{issuer.url}/token"}
    issuer.granted = {"id_token": issuer.token({"sub": "ann", "nonce": "other", **account("ann")})}
    await server.start(url=server.url, signIn={"issuer": issuer.url, "clientId": AUDIENCE})

    answer = await server.call("POST", "/v1/session", json={"code": "any", "secret": "s" * 43})

    assert (answer.status, answer.message) == (401, "the code is from another attempt to sign in")
    assert (await server.call("POST", "/v1/session", json={"code": ""})).status == 400


async def test_a_pasted_id_token_is_the_same_person_and_no_other_issuers_or_jobs_is(server, issuer):
    async with Issuer() as other:
        await server.configure(
            document("Identity", "staff", oidc=[issuer.rule(email="*@example.com")]),
            document("Identity", "partners", oidc=[other.rule(email="*@example.com")]),
            document("Identity", "ci", oidc=[issuer.rule(project_path="acme/shop")]),
        )
        await server.start(url=server.url, signIn={"issuer": issuer.url, "clientId": AUDIENCE})
        ann = {"sub": "1", **account("ann")}

        assert await whoami(server, issuer.token(ann)) == "ann@example.com"
        assert await whoami(server, other.token(ann)) == "partners"
        assert "fit no Identity" in await whoami(server, other.token(ann, email_verified=False))
        assert "is verified" in await whoami(server, issuer.token(ann, email_verified=None))
        assert await whoami(server, issuer.token(GITLAB)) == "ci"


async def test_a_withdrawal_is_the_persons_own(server, provider):
    await provider.start()
    ann = await token_of(server, "ann")
    await server.hub.stop()
    assert (await server.post(ann, event(FREEZE), wait=0.1)).status == 504
    server.hub.start()
    await asyncio.wait_for(server.hub.ask(FreezeRequest(app="shop")), 60)
    assert [one.freeze.attribution.by for one in await server.facts(facts.FreezeSet, "_system")] == ["admin"]


@pytest.mark.parametrize(
    ("claim", "value", "name"),
    [
        ("email", "Ann.O'Hara+x@Example.com", "ann.o'hara+x@example.com"),
        ("email", "\N{KELVIN SIGN}im/1@example.com", "%e2%84%aaim%2f1@example.com"),
        ("upn", "Ann@example.com", "Ann@example.com"),
        ("upn", "admin", "admin@login.example.com"),
        ("upn", "admin@login.example.com", "admin@login.example.com@login.example.com"),
        ("upn", "a" * 300, None),
        ("upn", ["ann"], None),
    ],
)
def test_no_name_passes_for_an_identitys_or_another_persons(claim, value, name):
    claims = {"iss": "https://login.example.com/realm", "email_verified": "true", claim: value}
    if name:
        assert name_of(claims, claim) == name
    else:
        with pytest.raises(Refusal):
            name_of(claims, claim)


@pytest.mark.parametrize("url", [None, "http://towpath.example.com", "https://example.com/towpath"])
def test_sign_in_needs_a_protected_public_address(url):
    with pytest.raises(Invalid, match="signIn needs a url"):
        validate_strictly(
            ServeSettings, {"url": url, "signIn": {"issuer": "https://a.example", "clientId": "a"}}
        )


async def test_a_renewal_whose_answer_is_lost_can_be_repeated_but_not_for_long(server, provider):
    await provider.start()
    due = await token_of(server, "ann")
    provider.pass_minutes(6)
    answers = [*await asyncio.gather(renew(server, due), renew(server, due)), await renew(server, due)]
    assert [one.status for one in answers] == [200] * 3

    provider.pass_minutes(6)
    due = answers[-1].json["token"]
    assert await whoami(server, (await renew(server, due)).json["token"]) == "ann@example.com"
    provider.pass_minutes(1)
    assert (await renew(server, due)).message == "the provider has ended the session: invalid_grant"
