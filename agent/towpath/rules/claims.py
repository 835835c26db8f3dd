"""What the claims of a verified OIDC token mean: whose it is, and what it was built from."""

import json
from collections.abc import Mapping
from typing import Any

from towpath.model.credentials import OidcRule
from towpath.model.documents import Identity
from towpath.model.patterns import fits_any
from towpath.model.release import Origin
from towpath.rules.configuration import Configuration

Claims = Mapping[str, Any]


def oidc_rules(configuration: Configuration, issuer: object) -> list[OidcRule]:
    identities = configuration.identities.values()
    return [rule for identity in identities for rule in identity.spec.oidc if rule.issuer == issuer]


def identities_claimed(configuration: Configuration, claims: Claims) -> list[Identity]:
    identities = configuration.identities.values()
    return [one for one in identities if any(_admits(rule, claims) for rule in one.spec.oidc)]


def is_addressed_to(rule: OidcRule, claims: Claims) -> bool:
    return rule.issuer == claims.get("iss") and rule.audience in _texts(claims.get("aud"))


def _admits(rule: OidcRule, claims: Claims) -> bool:
    return is_addressed_to(rule, claims) and all(
        any(fits_any(text, patterns) for text in _texts(claims.get(name)))
        for name, patterns in rule.claims.items()
    )


def _texts(claim: object) -> list[str]:
    values = claim if isinstance(claim, list) else [claim]
    return [one if isinstance(one, str) else json.dumps(one) for one in values if isinstance(one, str | int)]


def attested_origin(claims: Claims, claimed: Origin) -> Origin:
    """The issuer's word replaces the caller's. Tokens that name no ref, like people's, change nothing."""
    texts = {name: value for name, value in claims.items() if isinstance(value, str) and value}
    if "ref" not in texts:
        return claimed
    return Origin(ref=_full_ref(texts), commit=texts.get("sha"), build_url=claimed.build_url)


def _full_ref(claims: Mapping[str, str]) -> str:
    ref = claims["ref"]
    # GitLab names a merge request's source branch, which may be a fork's `main`.
    if claims.get("pipeline_source") in ("merge_request_event", "external_pull_request_event"):
        return f"refs/merge-requests/{ref}"
    # GitHub's is whole. GitLab's is a bare name, even if someone has made it look like a whole one.
    if ref.startswith("refs/") and "project_path" not in claims:
        return ref
    return f"refs/{'tags' if claims.get('ref_type') == 'tag' else 'heads'}/{ref}"
