import time

import jwt
import pytest

from tests.coordinator.conftest import document
from tests.server.harness import on
from tests.server.issuer import AUDIENCE, COMMIT, GITHUB, GITLAB, Issuer, SigningKey
from towpath.model.documents.kinds import Identity
from towpath.model.documents.validation import Invalid, validate_strictly
from towpath.model.state.release_inputs import Origin
from towpath.rules.auth.claims import attested_origin
from towpath.server.auth import oidc


@pytest.fixture
async def trusted(server, issuer, monkeypatch):
    # Tests count how often the keys are fetched.
    monkeypatch.setattr(oidc, "PAUSE_SECONDS", 240)
    rules = [issuer.rule(repository="acme/shop"), issuer.rule(project_path="acme/*", ref_protected="true")]
    await server.configure(document("Identity", "ci", oidc=rules, roles=on("shop", "release"), refs=["main"]))
    return issuer


async def whoami(server, token):
    answer = await server.get("/v1/identity", token)
    return answer.json["name"] if answer.status == 200 else f"{answer.status} {answer.message}"


async def test_the_ref_and_commit_come_from_the_token_and_the_answer_says_so(server, trusted):
    trusted.keys = [SigningKey("RS256")]
    claimed = {"ref": "tags/v1", "commit": "b" * 40, "buildUrl": "https://ci.example.com/1"}

    for version, shape in (("1", GITHUB), ("2", GITLAB)):
        answer = await server.release(trusted.token(shape), version, origin=claimed)
        assert "the origin ref is the token's refs/heads/main, not tags/v1" in answer.json["details"]
    pretender = await server.release(trusted.token(ref="refs/heads/feature"), "3", origin={"ref": "main"})

    attested = Origin(ref="refs/heads/main", commit=COMMIT, build_url=claimed["buildUrl"])
    assert [one.origin for one in await server.releases()] == [attested] * 2
    assert (pretender.status, pretender.message) == (
        422,
        "ci may not claim the ref feature; its refs are: main",
    )


@pytest.mark.parametrize(
    ("claims", "ref"),
    [
        (GITHUB | {"ref": "refs/tags/v1", "ref_type": "tag"}, "refs/tags/v1"),
        (GITHUB | {"ref": "refs/pull/7/merge"}, "refs/pull/7/merge"),
        (GITLAB | {"ref": "v1", "ref_type": "tag"}, "refs/tags/v1"),
        (GITLAB | {"ref": "tags/v1"}, "refs/heads/tags/v1"),
        (GITLAB | {"ref": "refs/tags/v1"}, "refs/heads/refs/tags/v1"),
        (GITLAB | {"pipeline_source": "merge_request_event"}, "refs/merge-requests/main"),
        (GITHUB | {"event_name": "workflow_dispatch"}, "refs/heads/main"),
        (GITHUB | {"event_name": "deployment", "ref": ""}, "refs/events/deployment"),
        (GITLAB | {"pipeline_source": "parent_pipeline"}, "refs/heads/main"),
        (
            GITLAB | {"pipeline_source": "parent_pipeline", "ref_protected": "false"},
            "refs/events/parent_pipeline",
        ),
        (GITLAB | {"pipeline_source": "pipeline"}, "refs/events/pipeline"),
        ({"sub": "a person"}, "claimed"),
    ],
)
def test_a_branch_never_passes_for_a_tag_nor_a_merge_request_for_main(claims, ref):
    assert attested_origin(claims, [], Origin(ref="claimed"))[0].ref == ref


@pytest.mark.parametrize(
    "event", ["pull_request_target", "workflow_run", "issue_comment", "repository_dispatch", "yet_to_come"]
)
async def test_an_event_that_can_build_a_strangers_code_gets_the_ref_only_if_named(server, issuer, event):
    async def release(version, *rules, **spec):
        await server.configure(document("Identity", "ci", oidc=rules, roles=on("shop", "release"), **spec))
        origin = {"ref": "main", "commit": COMMIT}
        return await server.release(issuer.token(event_name=event), version, origin=origin)

    anything, elsewhere = issuer.rule(repository="acme/shop"), issuer.rule(repository="a/b", event_name=event)
    refused = await release("1", anything, refs=["main"])
    assert (refused.status, f"name {event} under `event_name`" in refused.json["details"][0]) == (422, True)
    await release("2", anything, elsewhere)
    await release("3", issuer.rule(repository="acme/shop", event_name="*"))
    await release("4", issuer.rule(repository="acme/shop", event_name=["push", event]), refs=["main"])

    unattested, attested = Origin(ref=f"refs/events/{event}"), Origin(ref="refs/heads/main", commit=COMMIT)
    assert [one.origin for one in await server.releases()] == [unattested, unattested, attested]


async def test_a_token_that_is_wrong_in_any_way_is_refused_with_the_cause(server, trusted):
    now, key = int(time.time()), trusted.keys[0]
    header, _, signature = trusted.token().split(".")
    altered = f"{header}.{trusted.token(ref='refs/tags/v1').split('.')[1]}.{signature}"
    assert await whoami(server, trusted.token(aud=["other", AUDIENCE])) == "ci"

    async with Issuer() as stranger:
        for token, cause in (
            (trusted.token(exp=now - 60), "has expired"),
            (trusted.token(exp=None), "lacks the claim exp"),
            (trusted.token(exp="never"), "wrong type"),
            (trusted.token(nbf=now + 600), "not valid yet"),
            (trusted.token(aud="https://other.example.com"), "audience, https://other.example.com"),
            (trusted.token(aud=None), "lacks the claim aud"),
            (trusted.token(repository="acme/shop-fork"), "fit no Identity"),
            (trusted.token(repository=None), "fit no Identity"),
            (trusted.token(GITLAB, ref_protected="false"), "fit no Identity"),
            (trusted.token(key=SigningKey(), key_id=key.id), "signature does not match"),
            (trusted.token(key=SigningKey("RS256"), key_id=key.id), "signature does not match"),
            (trusted.token(key=SigningKey()), "does not publish"),
            (altered, "signature does not match"),
            (jwt.encode(trusted.claims(), None, "none"), "algorithm should be"),
            (
                jwt.encode(trusted.claims(), key.published["x"], "HS256", {"kid": key.id}),
                "algorithm should be",
            ),
            (stranger.token(), "no Identity names the OIDC token's issuer"),
            (trusted.token(iss="\ud800"), "no Identity names the OIDC token's issuer"),
            ("a.b.c", "neither"),
        ):
            answer = await server.release(token)
            assert (answer.status, cause in answer.message) == (401, True), (cause, answer)
        assert stranger.fetches == 0
    assert trusted.fetches == 1
    assert not await server.hub.journal("shop")


async def test_claims_must_fit_exactly_one_identity_and_revocation_is_immediate(server, trusted):
    rule = trusted.rule(groups=["sre", "platform"], actor="renovate[bot]", verified="true")
    await server.configure(document("Identity", "bot", oidc=[rule]))
    bot = {"groups": ["dev", "sre"], "actor": "renovate[bot]", "verified": True}

    assert await whoami(server, trusted.token(bot)) == "bot"
    assert "fit no Identity" in await whoami(server, trusted.token(bot, actor="renovateb"))
    assert "fit several" in await whoami(server, trusted.token(bot | GITHUB))
    await server.configure(document("Identity", "ci"))
    assert "fit no Identity" in await whoami(server, trusted.token())


async def test_the_issuers_keys_are_cached_follow_its_rotation_and_outlast_an_outage(
    server, trusted, monkeypatch
):
    old = trusted.token()
    assert [await whoami(server, old) for _ in range(3)] == ["ci"] * 3
    assert trusted.fetches == 1

    monkeypatch.setattr(oidc, "PAUSE_SECONDS", 0)
    trusted.keys.append(SigningKey())
    new = trusted.token()
    assert [await whoami(server, new), await whoami(server, old), trusted.fetches] == ["ci", "ci", 2]

    monkeypatch.setattr(oidc, "FRESH_SECONDS", 0)
    del trusted.keys[0]
    assert "does not publish" in await whoami(server, old)

    trusted.is_down = True
    assert await whoami(server, new) == "ci"
    monkeypatch.setattr(oidc, "USABLE_SECONDS", 0)
    assert (await whoami(server, new)).startswith("503 cannot get the keys")


async def test_a_discovery_document_that_is_not_the_issuers_own_is_not_used(server, trusted, monkeypatch):
    monkeypatch.setattr(oidc, "PAUSE_SECONDS", 0)

    for discovery, cause in (
        ({"issuer": "https://other.example.com"}, "names another issuer"),
        ({"jwks_uri": "file:///keys"}, "does not start with https://"),
        ({"jwks_uri": f"{trusted.url}/.well-known/openid-configuration"}, "lists no keys"),
    ):
        trusted.discovery = discovery
        assert cause in await whoami(server, trusted.token())


RULE = {"issuer": "https://login.example.com", "audience": "towpath", "claims": {"sub": "build"}}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"oidc": [RULE | {"claims": {}}]}, "would admit everyone"),
        ({"oidc": [RULE | {"claims": {"sub": ["a", "*"], "aud": "towpath"}}]}, "would admit everyone"),
        ({"oidc": [RULE | {"issuer": "http://login.example.com"}]}, "should start with https://"),
        ({"oidc": [RULE | {"issuer": "http://localhost.example.com"}]}, "should start with https://"),
        ({"tokens": ["towpath_MARKER"]}, "never the token"),
        ({"roles": [{"role": "read", "environments": ["dev"]}]}, "not granted by environment"),
        ({"roles": [{"role": "release", "environments": ["dev"]}]}, "not granted by environment"),
    ],
)
def test_an_identity_that_would_not_protect_what_it_seems_to_is_a_mistake(spec, cause):
    with pytest.raises(Invalid, match=cause) as error:
        validate_strictly(Identity, document("Identity", "ci", **spec))
    assert "MARKER" not in str(error.value)
