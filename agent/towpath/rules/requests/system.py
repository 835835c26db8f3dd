"""Requests on the `_system` chain. Each entry that changes the configuration makes one revision."""

from collections.abc import Iterable
from functools import reduce

from towpath.model.documents.kinds import Role
from towpath.model.documents.validation import suggestion
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.facts import (
    ConfigurationChanged,
    Fact,
    Freeze,
    FreezeLifted,
    FreezeSet,
    SessionEnded,
)
from towpath.model.events.requests import Answer, FreezeRequest, SignOutRequest, UnfreezeRequest
from towpath.model.text.durations import moment
from towpath.model.text.wording import MOST_LINES, counted, listing
from towpath.rules.auth.access import Refusal
from towpath.rules.config.changes import change_asked, check_sizes
from towpath.rules.config.checks.configuration import check_configuration
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.routes import route_changes
from towpath.rules.gates.freeze import unfreeze_command
from towpath.rules.requests.context import Decision, RequestContext, accept

_ROLE_BY_KIND: dict[str, Role] = {
    "Pipeline": "configure",
    "Product": "configure",
    "EnvironmentSet": "configure",
    "StepTemplate": "templates",
    "HealthRule": "templates",
    "Notification": "notifications",
    "Cluster": "identities",
    "Identity": "identities",
}
_MOST_MISTAKES = 100


def configure(context: RequestContext, request: ConfigureRequest) -> Decision:
    before = context.world.configuration
    changed, deleted, notes = change_asked(before, request)
    touched = [*(document.title for document in changed), *deleted]
    for title in touched:
        kind, _, name = title.partition("/")
        context.principal.require(_ROLE_BY_KIND[kind], name if kind in ("Pipeline", "Product") else None)
    if not touched:
        return accept([], f"{counted(len(request.documents), 'document')} unchanged", details=notes)

    check_sizes(changed)
    fact = ConfigurationChanged(
        documents=changed, deleted=deleted, set=request.set, attribution=context.attribution
    )
    revised = before.after(fact, context.world.now)
    if mistakes := check_configuration(revised, changed=set(touched), admins=context.world.admins):
        message = f"nothing was configured: {counted(len(mistakes), 'mistake')}"
        return [], Answer(accepted=False, message=message, mistakes=mistakes[:_MOST_MISTAKES])
    details = [f"{one.title} {'updated' if one.title in before.documents else 'added'}" for one in changed]
    details += [f"{title} deleted" for title in deleted]
    facts, message = [*route_changes(changed, before), fact], f"configured as revision {revised.revision}"
    return accept(facts, message, details=[*details, *notes], revision=revised.revision)


def freeze(context: RequestContext, request: FreezeRequest) -> Decision:
    context.principal.require("freeze", request.app, request.environment)
    configuration, now = context.world.configuration, context.world.now
    # A misspelt freeze would stop nothing, and nobody would notice. What a pipeline has left can be removed.
    known = {*configuration.pipelines, *configuration.retired}
    if request.app and request.app not in known:
        raise context.no_pipeline(request.app)
    environments = {
        name
        for app in ([request.app] if request.app else known)
        for name in (*configuration.environments(app), *_retired_with(configuration, app))
    }
    if request.environment and request.environment not in environments:
        raise Refusal(
            f"there is no environment {request.environment}{suggestion(request.environment, environments)}"
        )
    if request.until and request.duration is not None:
        raise Refusal("give either --for or --until")
    if request.until and request.until <= min(now, context.sent):
        raise Refusal(f"--until: {moment(request.until)} has passed, so the freeze would stop nothing")
    made = Freeze(
        app=request.app,
        environment=request.environment,
        until=request.until or context.end_after(request.duration, "freeze"),
        attribution=context.attribution,
        revision=configuration.revision + 1,
    )
    fact = FreezeSet(
        freeze=made, replaces=[one.revision for one in configuration.freezes if _covers(made, one)]
    )
    others = [
        one for one in configuration.after(fact, now).freezes_at(now) if one.scope_key == made.scope_key
    ]
    end = moment(made.until) if made.until else f"`{unfreeze_command(made)}`"
    details = [f"it is also frozen {one.attribution.lasting(one.until)}" for one in others if one != made]
    return _revised(context, [fact], f"{made.scope} is frozen until {end}", details)


def _retired_with(configuration: Configuration, app: str) -> Iterable[str]:
    """Only a deleted pipeline's: a freeze of a name that was given up would stop nothing."""
    return () if app in configuration.pipelines else configuration.retired.get(app, ())


def _covers(new: Freeze, old: Freeze) -> bool:
    """Nobody's freeze replaces another's, and one's own only where nothing is lost."""
    if (old.scope_key, old.attribution.by) != (new.scope_key, new.attribution.by):
        return False
    is_over = old.until is not None and old.until <= new.attribution.at
    lasts_as_long = new.until is None or (old.until is not None and old.until <= new.until)
    return lasts_as_long and (is_over or old.attribution.reason == new.attribution.reason)


def unfreeze(context: RequestContext, request: UnfreezeRequest) -> Decision:
    context.principal.require("freeze", request.app, request.environment)
    configuration, now, asker = context.world.configuration, context.world.now, context.principal.name
    standing = configuration.freezes_at(now)
    if not (fitting := [one for one in standing if one.scope_key == (request.app, request.environment)]):
        raise Refusal("no freeze has exactly that scope", _in_words(standing))
    if unknown := set(request.ids) - {one.revision for one in fitting}:
        raise Refusal(f"that scope has no freeze {listing(map(str, sorted(unknown)))}", _in_words(fitting))
    lifted = [one for one in fitting if request.ends(one.revision, is_own=one.attribution.by == asker)]
    if not lifted:
        raise Refusal(f"nothing was lifted: no freeze of {fitting[0].scope} is {asker}'s", _in_words(fitting))
    facts: list[Fact] = [FreezeLifted(freeze=one, attribution=context.attribution) for one in lifted]
    left = reduce(lambda so_far, fact: so_far.after(fact, now), facts, configuration).freezes_at(now)
    owners = listing(dict.fromkeys(one.attribution.by for one in lifted))
    message = f"the freeze of {lifted[0].scope} by {owners} is lifted"
    if any(one.app in (None, request.app) and one.environment in (None, request.environment) for one in left):
        message += ", but it is still frozen"
    return _revised(context, facts, message, _in_words(left))


def sign_out(context: RequestContext, request: SignOutRequest) -> Decision:
    principal = context.principal
    if principal.via or not any(one.spec.speaks_for for one in principal.identities):
        raise Refusal(f"only a server can end a session, and {principal.name} is none")
    ended = SessionEnded(session=request.session, name=request.name, until=request.until)
    return accept([ended], f"{request.name} signed out")


def _in_words(freezes: list[Freeze]) -> list[str]:
    return [
        line
        for one in freezes[:MOST_LINES]
        for line in (
            f"{one.scope} is frozen {one.attribution.lasting(one.until)}",
            f"next: {unfreeze_command(one)}",
        )
    ]


def _revised(context: RequestContext, facts: list[Fact], message: str, details: list[str]) -> Decision:
    return accept(facts, message, details=details, revision=context.world.configuration.revision + len(facts))
