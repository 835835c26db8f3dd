"""Where a product's release stands, member by member."""

from collections.abc import Collection, Mapping
from datetime import datetime

from pydantic import Field

from towpath.model.base import Model
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.model.state.app import AppState
from towpath.model.state.product import (
    Membership,
    ProductApproval,
    ProductRelease,
    ProductRollout,
    ProductRolloutKind,
    ProductState,
    Standing,
)
from towpath.model.state.rollout import Wait
from towpath.rules.gates.approval import waiver
from towpath.rules.gates.gate import Candidate
from towpath.rules.products.bulletins import is_settled_on, standing_of
from towpath.rules.products.order import install_order
from towpath.rules.products.renames import followed, former_names, pending_renames
from towpath.rules.world import World
from towpath.views.why.findings import Finding, cause_of, ending, evidence


class MemberView(Model):
    app: str
    version: str
    """The one that it is to have."""
    current: str | None
    step: int
    """Its place in the order of installation, from 1."""
    state: str
    """unchanged, pending, asked, preparing, waiting, ready, running, succeeded, failed or untouched."""
    message: str = ""
    rollout: int | None = None
    """The app's own."""


class ProductStop(Model):
    """One release of a product in one environment."""

    version: str
    environment: str
    state: str
    """manual, preparing, prepared, waiting, running, rolled-back, or how its rollout ended."""
    rollout: int | None = None
    is_open: bool = False
    waits: list[Wait] = Field(default_factory=list)
    members: list[MemberView]
    approvals: list[ProductApproval] = Field(default_factory=list)
    findings: list[Finding]
    """Of its rollout, and then of any that undid it."""


class ProductWhy(Model):
    time: datetime
    product: str
    release: ProductRelease
    environments: list[ProductStop]


def product_subject(kind: ProductRolloutKind, product: str, version: str) -> str:
    return {"release": "", "rollback": "the rollback of ", "restore": "the restore after "}[
        kind
    ] + f"{product} {version}"


class ProductViewer:
    """It reads the members' own states, which a reader has in full, and not their bulletins."""

    def __init__(self, name: str, states: Mapping[str, AppState], world: World) -> None:
        self.name, self._states, self.world = name, states, world
        self.product = self._under_todays_names(self.state(name).product or ProductState())

    def _under_todays_names(self, product: ProductState) -> ProductState:
        configuration = self.world.configuration
        apps = followed(self.state(self.name), configuration)
        told = (former_names(self.state(app), configuration) for app in apps)
        product = product.with_renames(pending_renames(product, told))
        renamed = {
            one.id: one.model_copy(update={"environment": name})
            for name in product.environments
            for one in product.rollouts_in(name)
            if one.environment != name
        }
        return product.model_copy(update={"rollouts": product.rollouts | renamed})

    def state(self, app: str) -> AppState:
        return self._states.get(app) or AppState(app=app)

    def current(self, app: str, environment: str) -> str | None:
        return current.version if (current := self.state(app).environment(environment).current) else None

    def environments(self, apps: Collection[str]) -> list[str]:
        """Those that all of these have, and any that the product has been to."""
        each = [self.world.configuration.environments(app) for app in apps]
        shared = [name for name in (each[0] if each else ()) if all(name in one for one in each)]
        return list(dict.fromkeys([*shared, *self.product.environments]))

    def release(self, version: str | None, environments: Collection[str] = ()) -> ProductRelease:
        """By default the one that is under way, or else the latest."""
        releases = self.product.releases
        if not releases:
            raise InputError(
                f"{self.name} has no release yet; see: towpath release {self.name} VERSION --from ENV"
            )
        under_way = [
            one.version
            for one in self.product.open_rollouts()
            if one.environment in (environments or [one.environment])
        ]
        version = version or [*releases, *under_way][-1]
        if version not in releases:
            raise InputError(f"{self.name} has no release {version}{suggestion(version, releases)}")
        return releases[version]

    def why(self, version: str | None, environments: Collection[str] = ()) -> ProductWhy:
        release = self.release(version, environments)
        known = self.environments(release.members)
        for name in (one for one in environments if one not in known):
            raise InputError(f"--env: {self.name} has no environment {name}{suggestion(name, known)}")
        stops = [self.stop(release, name) for name in known if name in (environments or known)]
        return ProductWhy(time=self.world.now, product=self.name, release=release, environments=stops)

    def stop(self, release: ProductRelease, name: str) -> ProductStop:
        rollouts = self.product.rollouts_of(release.version, name)
        own = next((one for one in rollouts if one.kind == "release"), None)
        if own is None:
            return self._unpromoted(release, name)
        findings = list(map(self.finding, rollouts))
        is_undone = (
            any((one.kind, one.phase) == ("rollback", "succeeded") for one in rollouts)
            and self.product.environment(name).current != release.version
        )
        return ProductStop(
            version=release.version,
            environment=name,
            state="rolled-back" if is_undone and own.phase == "succeeded" else findings[0].state,
            rollout=own.id,
            is_open=own.is_open,
            waits=own.waits,
            members=self.members(own),
            approvals=list(own.approvals),
            findings=findings,
        )

    def _unpromoted(self, release: ProductRelease, name: str) -> ProductStop:
        members = [
            MemberView(
                app=app,
                version=release.members[app],
                current=self.current(app, name),
                step=step,
                state="unchanged"
                if is_settled_on(self.state(app), name, release.members[app], self.world)
                else "pending",
            )
            for app, step in self._steps(release.members, name).items()
        ]
        title = f"{self.name} {release.version}"
        if name == release.taken_from:
            finding = Finding(state="origin", headline=f"{title} was taken from {name}")
        else:
            promote = f"towpath promote {title} --env {name}"
            finding = Finding(
                state="manual", headline=f"{title} has not been promoted to {name}", next=[promote]
            )
        return ProductStop(
            version=release.version,
            environment=name,
            state=finding.state,
            members=members,
            findings=[finding],
        )

    def _steps(self, apps: Collection[str], name: str) -> dict[str, int]:
        order = install_order(self.world.configuration, apps, name)
        return {app: step for step, together in enumerate(order, 1) for app in together}

    def standings(self, rollout: ProductRollout) -> dict[str, Standing]:
        joined = self._memberships(rollout).items()
        return {app: standing_of(self.state(app), one, rollout, self.world) for app, one in joined}

    def _memberships(self, rollout: ProductRollout) -> dict[str, Membership]:
        return {
            app: one
            for app in rollout.members
            for one in self.state(app).open_memberships(rollout.environment)
            if (one.product, one.product_rollout) == (self.name, rollout.id)
        }

    def members(self, rollout: ProductRollout) -> list[MemberView]:
        standings, views = self.standings(rollout) if rollout.is_open else {}, []
        for app, step in self._steps(rollout.members, rollout.environment).items():
            standing, own = standings.get(app), None
            if result := rollout.results.get(app) or (standing and standing.result):
                state, message, own = str(result.outcome), result.message, result.rollout
            elif not rollout.is_open:
                state, message = "aborted" if app in rollout.turns else "untouched", ""
            elif standing is None or standing.serial < rollout.serial:
                state, message = "asked", "its coordinator has not answered yet"
            else:
                state, message = standing.state, "; ".join(map(cause_of, standing.waits))
            if state in ("ready", "succeeded") and not message:
                message = self._waiver(app, rollout, own)
            current = self.current(app, rollout.environment)
            views.append(
                MemberView(
                    app=app,
                    version=rollout.members[app],
                    current=current,
                    step=step,
                    state=state,
                    message=message,
                    rollout=own,
                )
            )
        return views

    def _waiver(self, app: str, rollout: ProductRollout, ended: int | None) -> str:
        state = self.state(app)
        own = (
            state.rollouts.get(ended)
            if ended
            else state.rollout_of(rollout.members[app], rollout.environment)
        )
        if own is None or rollout.kind != "release":
            return ""
        if own.started:
            return f"no approval was needed, because {own.waiver}" if own.waiver else ""
        waived = (candidate := Candidate.of(state, own, self.world)) and waiver(candidate)
        return f"no approval is needed, because {waived}" if waived else ""

    def finding(self, rollout: ProductRollout) -> Finding:
        warned = {app: one.warnings for app, one in rollout.results.items()}
        warned |= {app: one.warnings for app, one in self._memberships(rollout).items()}
        finding = self._progress(rollout)
        warnings = [f"warning: {app}: {one}" for app, some in warned.items() for one in some or ()]
        return finding.model_copy(update={"details": [*finding.details, *warnings]})

    def _progress(self, rollout: ProductRollout) -> Finding:
        subject, name = product_subject(rollout.kind, self.name, rollout.version), rollout.environment
        named = f"{self.name} {rollout.version} --env {name}"
        if not rollout.is_open:
            is_undoing = rollout.kind != "release" and rollout.phase == "succeeded"
            return Finding(
                state="rolled-back" if is_undoing else rollout.phase,
                headline=ending(subject, rollout.phase, name, rollout.message),
                since=rollout.ended,
                details=[*self._evidence(rollout), *rollout.notes],
                next=self._after_failure(rollout) if rollout.phase == "failed" else [],
            )
        members = self.members(rollout)
        busy = [
            f"{one.app} {one.version}: {one.message or one.state}"
            for one in members
            if one.state in ("asked", "preparing", "running")
        ]
        remedies = list(dict.fromkeys(one.remedy for one in rollout.waits if one.remedy))
        if not rollout.waits or any(one.state == "running" for one in members):
            verb = "is running" if rollout.started else "is being prepared"
            since = rollout.started or rollout.opened
            headline = f"{subject} {verb} in {name}"
            return Finding(state=rollout.phase, headline=headline, since=since, details=busy, next=remedies)
        if rollout.request.prepare_only:
            headline = f"{subject} is prepared in {name}, and nothing was changed"
            return Finding(
                state="prepared",
                headline=headline,
                next=[f"towpath diff {named}", f"towpath promote {named}"],
            )
        look = [f"towpath diff {named}"] if any(one.gate == "approval" for one in rollout.waits) else []
        return Finding(
            state="waiting",
            headline=f"{subject} is waiting in {name}",
            since=rollout.waiting_since,
            details=[*map(cause_of, rollout.waits), *busy],
            next=list(dict.fromkeys([*look, *remedies])),
        )

    def _evidence(self, rollout: ProductRollout) -> list[str]:
        failed = (self.state(app).rollouts.get(one.rollout or 0) for app, one in rollout.results.items())
        return [line for own in failed if own for line in evidence(own.problems)]

    def _after_failure(self, rollout: ProductRollout) -> list[str]:
        name, way = rollout.environment, self.product.environment(rollout.environment).way_back
        failed = [app for app, one in rollout.results.items() if one.outcome == "failed"]
        if rollout.kind != "release":
            return [f"towpath status {app} --env {name}" for app in failed]
        is_undoable = (
            way and not way.is_complete and any(way.members.values()) and not self.product.open_in(name)
        )
        return [
            *(f"towpath why {app} {rollout.members[app]} --env {name}" for app in failed),
            *([f"towpath rollback {self.name} --env {name}"] if is_undoable else []),
        ]
