"""Which recall, if any, covers a release in an environment, a rollout, or what a target holds."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from towpath.model.events.promotion import Promotion
from towpath.model.events.status import Preparation
from towpath.model.state.app import AppState, Pass, ReleaseState, TargetState, Visit
from towpath.model.state.recall import Recall, RecallOverride
from towpath.model.state.rollout import Rollout
from towpath.rules.config.configuration import Configuration
from towpath.rules.image_choices import pin_of


def recalls_of(state: AppState, configuration: Configuration) -> list[Recall]:
    return [*state.recalls, *configuration.recalls]


class Running(NamedTuple):
    version: str
    recall: Recall


class Coverage:
    """For one environment. A release's images may differ between environments, and between its rollouts."""

    def __init__(
        self,
        state: AppState,
        environment: str,
        configuration: Configuration,
        archived: ReleaseState | None = None,
        only: Recall | None = None,
    ) -> None:
        """`archived` is a release that the state may lack. `only` names one recall, overridden or not."""
        self._state, self._environment = state, environment
        self._releases = state.releases | {archived.release.version: archived} if archived else state.releases
        self._recalls = [only] if only else recalls_of(state, configuration)
        self._overrides = [] if only else state.recall_overrides
        self._renamed = state.environment(environment).former_names
        self._names = environment, *self._renamed
        self._suspects: dict[str, list[Recall]] = {}

    def overrides_of(self, version: str) -> list[RecallOverride]:
        def is_for_here(one: RecallOverride) -> bool:
            # A former name may have been given to another environment since.
            renamed = self._renamed.get(one.environment or "")
            return one.environment in (None, self._environment) or bool(
                renamed and one.attribution.at <= renamed
            )

        return [one for one in self._overrides if one.version == version and is_for_here(one)]

    def in_force(self, version: str) -> list[Recall]:
        """Those that nobody has overridden for the release here, whether or not they concern it."""
        passed = {recall for one in self.overrides_of(version) for recall in one.recalls}
        return [one for one in self._recalls if one.id not in passed] if passed else self._recalls

    def suspects(self, version: str) -> list[Recall]:
        """Those that may stop the release here, and that nobody has overridden."""
        if version not in self._suspects:
            release = self._releases.get(version)
            digests = (
                digests_of(self._state, release, self._names) if release and self._may_use(release) else ()
            )
            self._suspects[version] = [
                one
                for one in self.in_force(version)
                if one.version == version or (release and concerns(one, release, digests))
            ]
        return self._suspects[version]

    def of_pass(
        self, version: str, rollout: int | None = None, targets: Collection[str] = ()
    ) -> Recall | None:
        """Its last success here, or an earlier `rollout`, as a rollback of `targets` would apply it."""

        def digests() -> Collection[str]:
            visit = self._releases[version].visits.get(self._environment)
            if visit is None or (passed := visit.replaced.get(rollout or 0, visit.passed)) is None:
                return ()
            # A pass lacks the images of targets that the quorum did without, and of those that came later.
            named, others = {*passed.renders, *targets}, passed.other_images or {}
            late = named - passed.renders.keys() if passed is visit.passed else ()
            # Those of rollouts that are open, or that ended before passes had `other_images`.
            remembered = _used_by(
                made
                for _, name, kind, made in self._state.preparations(version)
                if made.render == passed.renders.get(name) or (kind == "catch-up" and name in late)
            )
            return passed.digests.union(remembered, *(others[name] for name in named & others.keys()))

        return self._first(version, digests)

    def of_rollout(self, version: str, rollout: Rollout | None) -> Recall | None:
        """Until a target has prepared, only the release's own `--image` and its last success tell."""

        def digests() -> Collection[str]:
            legs = rollout.legs.values() if rollout else ()
            if prepared := [leg.preparation for leg in legs if leg.preparation]:
                return _used_by(prepared)
            release = self._releases[version]
            passed = release.passed(self._environment)
            chosen = map(pin_of, release.as_ordered_in(self._environment).images)
            return {*filter(None, map(release.pins.get, chosen)), *(passed.digests if passed else ())}

        return self._first(version, digests)

    def of_render(self, version: str, target: str, render: str | None) -> Recall | None:
        return self._first(version, lambda: self._rendered(version, target, render))

    def running_at(self, there: TargetState) -> Running | None:
        """What it holds, or else what succeeded there last: its pods run on until a successor is healthy."""
        before = there.good if there.kind in ("release", "catch-up") else None
        known: list[tuple[str, str | None]] = [
            (one.version, one.render) for one in (there.holds, before, there.left) if one
        ]
        # A release that never succeeded there may have pods running too, until the rollback from it succeeds.
        mark = self._state.environment(self._environment).rollback
        if mark and mark.rollout == there.rollout and there.good and there.holds and not there.has_succeeded:
            known += [(version, None) for version in mark.left]
        if (local := there.rolled_back_locally) and local.outcome != "succeeded":
            known.append((local.left, None))
        for version, render in known:
            if recall := self.of_render(version, there.target.name, render):
                return Running(version, recall)
        return None

    def carried_into(self, version: str) -> Recall | None:
        """The recalled release from which this one has an `--image`. That stops it, but undoes nothing."""
        return next((one for one in self.suspects(version) if one.version not in (None, version)), None)

    def _first(self, version: str, digests: Callable[[], Collection[str]]) -> Recall | None:
        for one in self.suspects(version) if self._recalls else ():
            if one.version == version or (one.digest and one.digest in digests()):
                return one
        return None

    def _may_use(self, release: ReleaseState) -> bool:
        """Recalls stand for long and concern few releases, so this looks at no target."""
        if not (recalled := {one.digest for one in self._recalls if one.digest}):
            return False
        reported = self._state.digests_reported(release.release.version)
        return not (recalled.isdisjoint(reported) and recalled.isdisjoint(_recorded_in(release)))

    def _rendered(self, version: str, target: str, render: str | None) -> Collection[str]:
        release = self._releases[version]
        if made := self._state.rendered(version).preparations.get((target, render or "")):
            return _used_by([made])
        for passed in _passes(release.visits.get(self._environment)):
            if render in (None, passed.renders.get(target)):
                return passed.digests_at(target)
        # What is not known to be free of the image counts as having it.
        return digests_of(self._state, release)


def digests_of(state: AppState, release: ReleaseState, environments: Collection[str] = ()) -> set[str]:
    """All that it may use. The lock alone lacks those that Git names by digest."""
    found = state.rendered(release.release.version).digests
    return _recorded_in(release).union(*(found.get(name, ()) for name in environments or found))


def _recorded_in(release: ReleaseState) -> set[str]:
    digests = set(release.pins.values())
    for passed in (one for visit in release.visits.values() for one in _passes(visit)):
        digests.update(passed.digests, *(passed.other_images or {}).values())
    return digests


def _passes(visit: Visit | None) -> list[Pass]:
    return [visit.passed, *visit.replaced.values()] if visit and visit.passed else []


def with_recalled_images(order: Promotion, state: AppState, configuration: Configuration) -> Promotion:
    """Going back prepares nothing, so only the agent knows for certain which images it is about to apply."""
    if not (configuration.recalls and order.rollback and order.action == "apply"):
        return order
    recalls = Coverage(state, order.environment, configuration).in_force(order.release.version)
    return order.model_copy(update={"recalled": [one.digest for one in recalls if one.digest] or None})


def concerns(recall: Recall, release: ReleaseState, digests: Collection[str]) -> bool:
    if recall.digest:
        return recall.digest in digests
    made = release.release
    return recall.version in (made.version, *(choice.chosen_in for choice in made.images))


def leaves_recalled(state: AppState, rollout: Rollout, configuration: Configuration) -> bool:
    """A catch-up that takes something recalled away finishes a rollback, and waits as little as one."""
    if rollout.kind != "catch-up" or not recalls_of(state, configuration):
        return False
    coverage = Coverage(state, rollout.environment, configuration)
    known = state.environment(rollout.environment).targets
    return any(coverage.running_at(known[name]) for name in rollout.legs if name in known)


def _used_by(preparations: Iterable[Preparation]) -> set[str]:
    return {use.digest for one in preparations for use in one.images}
