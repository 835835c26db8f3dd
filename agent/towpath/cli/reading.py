"""Looks up what a command names in the followed state, or says what there is instead."""

from towpath.client.following import Follower
from towpath.client.installation import Installation
from towpath.client.journal import read_history
from towpath.model.errors import InputError
from towpath.model.state import AppState
from towpath.model.validation import suggestion
from towpath.views.archive import with_archived


def known_app(follower: Follower, app: str) -> AppState:
    """An app whose pipeline was deleted is still known, since it may still be installed."""
    pipelines = follower.configuration.pipelines
    if app not in pipelines and app not in follower.apps:
        raise InputError(f"there is no pipeline {app}{suggestion(app, pipelines)}")
    return follower.app(app)


def require_environment(follower: Follower, app: str | None, environment: str, flag: str = "--env") -> None:
    configuration = follower.configuration
    apps = [app] if app else {*configuration.pipelines, *follower.apps}
    known = {
        name for one in apps for name in (*configuration.environments(one), *follower.app(one).environments)
    }
    if environment not in known:
        owner = f"{app} has" if app else "there is"
        raise InputError(f"{flag}: {owner} no environment {environment}{suggestion(environment, known)}")


async def state_with(installation: Installation, state: AppState, version: str) -> AppState:
    """A state that has this release, even if it was archived."""
    if version in state.releases:
        return state
    if version not in state.archived:
        raise InputError(f"{state.app} has no release {version}{suggestion(version, state.releases)}")
    return with_archived(state, version, [event async for event in read_history(installation, [state.app])])
