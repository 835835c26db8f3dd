from towpath.model.refs import short_ref
from towpath.model.rollout import Wait
from towpath.rules.gates.entry import Entry


def ref(entry: Entry) -> Wait | None:
    """A start rule admits the release's origin ref."""
    if entry.rule and entry.rule.when != "never":
        return None
    origin = entry.release.release.origin.ref
    releases = f"releases of {short_ref(origin)}" if origin else "releases without an origin ref"
    return Wait(
        gate="ref",
        cause=f"{entry.environment.name} does not take {releases}",
        remedy="change its `start` rules",
        needs_person=True,
    )
