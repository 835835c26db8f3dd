"""Inviting a cluster, and its joining.

An invitation is a key that is good for one request. Only its public half is ever sent, so whoever relays
that request cannot change the cluster's key in it.
"""

from datetime import timedelta

from towpath.model.documents.kinds import Cluster, ClusterSpec, Metadata
from towpath.model.events.facts import ClusterInvited, ConfigurationChanged, Invitation
from towpath.model.events.requests import InviteRequest, JoinRequest
from towpath.model.text.durations import moment
from towpath.rules.auth.access import Refusal
from towpath.rules.config.checks.configuration import check_configuration
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.routes import route_changes
from towpath.rules.requests.context import Decision, RequestContext, accept

LONGEST_INVITATION = timedelta(days=7)


def invite(context: RequestContext, request: InviteRequest) -> Decision:
    context.principal.require("identities")
    configuration, name = context.world.configuration, request.cluster
    if not timedelta() < request.duration <= LONGEST_INVITATION:
        raise Refusal(f"--for: an invitation lasts more than no time, and at most {LONGEST_INVITATION.days}d")
    if name in configuration.clusters and not request.replace:
        raise Refusal(
            f"there is a Cluster {name} already; with --replace, the new agent's key replaces its keys"
        )
    if owner := configuration.sets.get(f"Cluster/{name}"):
        raise Refusal(
            f"Cluster/{name} belongs to the set {owner}, whose next `configure` would undo the join"
        )
    keys = (configuration.invitations, configuration.cluster_by_key, configuration.identity_by_key)
    if any(request.invitation in known for known in keys):
        raise Refusal("an invitation needs a key of its own")
    invitation = Invitation(
        key=request.invitation,
        cluster=name,
        labels=request.labels,
        replace=request.replace,
        expires=context.world.now + request.duration,
        attribution=context.attribution,
    )
    details = [
        f"the invitation by {one.attribution.by} of {moment(one.attribution.at)} is no longer good"
        for one in configuration.invitations.values()
        if one.cluster == name and not one.used_by and context.world.now < one.expires
    ]
    message = f"{name} may join until {moment(invitation.expires)}"
    fact = ClusterInvited(invitation=invitation)
    return accept([fact], message, details=details, revision=configuration.revision + 1)


def join(context: RequestContext, request: JoinRequest) -> Decision:
    before, now = context.world.configuration, context.world.now
    if (invitation := before.invitations.get(context.principal.invitation or "")) is None:
        raise Refusal("only an invitation's own key can join a cluster; see `towpath invite`")
    name = invitation.cluster
    if request.cluster != name:
        raise Refusal(f"the invitation is not for {request.cluster}")
    if invitation.used_by == request.agent_key and before.cluster_by_key.get(request.agent_key) == name:
        return accept([], f"{name} has joined")
    again = f"next: towpath invite {name}" + " --replace" * (name in before.clusters)
    if invitation.used_by:
        raise Refusal(f"the invitation of {name} has been used", [again])
    if invitation.expires <= now:
        raise Refusal(f"the invitation of {name} expired at {moment(invitation.expires)}", [again])
    if name in before.clusters and not invitation.replace:
        raise Refusal(f"a Cluster {name} has been configured since it was invited", [again])
    cluster = _joined(before, invitation, request.agent_key)
    attribution = invitation.attribution.model_copy(update={"at": now})
    fact = ConfigurationChanged(documents=[cluster], attribution=attribution, invitation=invitation.key)
    revised = before.after(fact, now)
    if mistakes := check_configuration(revised, changed={cluster.title}, admins=context.world.admins):
        raise Refusal(f"{name} does not fit the configuration", [str(one) for one in mistakes[:10]])
    return accept([*route_changes([cluster], before), fact], f"{name} has joined", revision=revised.revision)


def _joined(configuration: Configuration, invitation: Invitation, key: str) -> Cluster:
    """One that is replaced keeps all else, and its labels too unless the invitation has some."""
    metadata = Metadata(name=invitation.cluster, labels=invitation.labels)
    spec = ClusterSpec(keys=[key], via="https")
    if former := configuration.clusters.get(invitation.cluster):
        metadata = former.metadata.model_copy(update={"labels": invitation.labels or former.metadata.labels})
        spec = former.spec.model_copy(update={"keys": [key]})
    return Cluster(api_version="towpath/v1", kind="Cluster", metadata=metadata, spec=spec)
