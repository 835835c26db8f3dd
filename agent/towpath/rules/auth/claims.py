"""What the claims of a verified OIDC token mean: whose it is, and what it was built from."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from towpath.model.documents.credentials import OidcRule
from towpath.model.documents.kinds import Identity
from towpath.model.state.release_inputs import Origin
from towpath.model.text.patterns import fits_any
from towpath.model.text.refs import full_ref
from towpath.rules.config.configuration import Configuration

Claims = Mapping[str, Any]

# By the claim that names what started the job: the events whose ref is that of the code that they build.
# GitHub runs the others under the base or default branch, whatever code they are about. GitLab's others
# are started by another pipeline or system, which may have been building anything.
_EVENTS_OF_THEIR_REF = {
    "event_name": (
        *("push", "create", "release", "schedule", "workflow_dispatch", "deployment", "deployment_status"),
        *("merge_group", "pull_request", "pull_request_review", "pull_request_review_comment"),
    ),
    "pipeline_source": (
        "push",
        "web",
        "schedule",
        "api",
        "merge_request_event",
        "external_pull_request_event",
    ),
}


def oidc_rules(configuration: Configuration, issuer: object) -> list[OidcRule]:
    identities = configuration.identities.values()
    return [rule for identity in identities for rule in identity.spec.oidc if rule.issuer == issuer]


def identities_claimed(configuration: Configuration, claims: Claims) -> list[Identity]:
    identities = configuration.identities.values()
    return [one for one in identities if any(_admits(rule, claims) for rule in one.spec.oidc)]


def is_addressed_to(rule: OidcRule, claims: Claims) -> bool:
    return is_for(claims, rule.issuer, rule.audience)


def is_for(claims: Claims, issuer: str, audience: str) -> bool:
    return issuer == claims.get("iss") and audience in _texts(claims.get("aud"))


def is_from_a_job(claims: Claims) -> bool:
    """GitLab signs people in, and lets any job choose its token's audience."""
    return not _EVENTS_OF_THEIR_REF.keys().isdisjoint(claims)


def is_email_verified(claims: Claims) -> bool:
    # Some providers send text.
    return _texts(claims.get("email_verified")) == ["true"]


def rule_claims(configuration: Configuration, claims: Claims) -> dict[str, list[str]]:
    """Every pattern that a token of this issuer and audience is matched against, by claim."""
    patterns: dict[str, list[str]] = {}
    for rule in oidc_rules(configuration, claims.get("iss")):
        for name in rule.claims if is_addressed_to(rule, claims) else ():
            patterns.setdefault(name, []).extend(rule.claims[name])
    return patterns


def matched_claims(configuration: Configuration, claims: Claims) -> dict[str, Any]:
    """Only the values that some rule looks for."""
    return {
        name: [text for text in _texts(claims.get(name)) if fits_any(text, patterns)]
        for name, patterns in rule_claims(configuration, claims).items()
    }


def _admits(rule: OidcRule, claims: Claims) -> bool:
    if "email" in rule.claims and "email_verified" in claims and not is_email_verified(claims):
        return False
    return is_addressed_to(rule, claims) and all(
        any(fits_any(text, patterns) for text in _texts(claims.get(name)))
        for name, patterns in rule.claims.items()
    )


def _texts(claim: object) -> list[str]:
    values = claim if isinstance(claim, list) else [claim]
    return [one if isinstance(one, str) else json.dumps(one) for one in values if isinstance(one, str | int)]


def attested_origin(claims: Claims, rules: Iterable[OidcRule], claimed: Origin) -> tuple[Origin, list[str]]:
    """The issuer's word replaces the caller's, with notes for the answer. `rules` are the Identity's.

    Tokens that come from no job, like people's, change nothing.
    """
    texts = {name: value for name, value in claims.items() if isinstance(value, str) and value}
    trigger = next((name for name in _EVENTS_OF_THEIR_REF if name in texts), None)
    if trigger and not ("ref" in texts and _vouches_for_ref(claims, rules, trigger)):
        # The token's commit is the base's too, and someone may have vouched for that.
        event = texts[trigger]
        origin = Origin(ref=f"refs/events/{event}", build_url=claimed.build_url)
        cause = "its token names no ref"
        if "ref" in texts:
            cause = (
                f"such a job can build anyone's code under {_full_ref(texts)}; "
                f"if yours never does, name {event} under `{trigger}` in the Identity's `claims`"
            )
        return origin, [f"the origin ref is {origin.ref}, with no commit: {cause}"]
    if "ref" not in texts:
        return claimed, []
    origin = Origin(ref=_full_ref(texts), commit=texts.get("sha"), build_url=claimed.build_url)
    notes = []
    if claimed.ref and full_ref(claimed.ref) != origin.ref:
        notes.append(f"the origin ref is the token's {origin.ref}, not {claimed.ref}")
    if claimed.commit and claimed.commit != origin.commit:
        notes.append(f"the origin commit is the token's {origin.commit or '(none)'}, not {claimed.commit}")
    return origin, notes


def _vouches_for_ref(claims: Claims, rules: Iterable[OidcRule], trigger: str) -> bool:
    event = claims[trigger]
    return (
        event in _EVENTS_OF_THEIR_REF[trigger]
        # A child pipeline has its parent's ref, which for a fork's merge request is never a protected one.
        or (event == "parent_pipeline" and _texts(claims.get("ref_protected")) == ["true"])
        or any(event in rule.claims.get(trigger, ()) and _admits(rule, claims) for rule in rules)
    )


def _full_ref(claims: Mapping[str, str]) -> str:
    ref = claims["ref"]
    # GitLab names a merge request's source branch, which may be a fork's `main`.
    if claims.get("pipeline_source") in ("merge_request_event", "external_pull_request_event"):
        return f"refs/merge-requests/{ref}"
    # GitHub's is whole. GitLab's is a bare name, even if someone has made it look like a whole one.
    if ref.startswith("refs/") and "project_path" not in claims:
        return ref
    return f"refs/{'tags' if claims.get('ref_type') == 'tag' else 'heads'}/{ref}"
