"""What one identity may read: its apps, and of what is shared only the part that those apps use."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from towpath.model.documents.kinds import AnyDocument, Identity, IdentitySpec, Metadata
from towpath.model.events.envelope import Event
from towpath.model.events.facts import (
    ConfigurationChanged,
    Fact,
    Freeze,
    FreezeLifted,
    FreezeSet,
    HoldsChanged,
    JournalRestored,
    RecallIssued,
    RecallLifted,
    RequestAnswered,
)
from towpath.model.events.requests import SYSTEM
from towpath.model.state.app import AppState
from towpath.rules.auth.access import Principal, Refusal
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import recipe_of, targets_of
from towpath.rules.products.order import apps_of
from towpath.rules.world import World


class Visibility:
    """Holds for one revision of the configuration. `states` need not have been filtered."""

    def __init__(
        self, principal: Principal, configuration: Configuration, states: Mapping[str, AppState]
    ) -> None:
        self.principal = principal
        self._whole, self._states = configuration, states
        self.patterns = sorted({app for one in principal.grants if one.role == "read" for app in one.apps})
        self.is_total = principal.may("read")

    def require(self, apps: list[str]) -> None:
        """Raises Refusal unless it may read these apps, or with none given, anything."""
        for app in apps:
            for one in (app, *self._members(app)):
                self.principal.require("read", one)
        if not self.patterns:
            raise Refusal(f"{self.principal.name} lacks the role read")

    def shows_app(self, app: str) -> bool:
        """A product's entries tell of its members, so it takes the right to read each of them."""
        return self.is_total or all(self.principal.may("read", one) for one in (app, *self._members(app)))

    @property
    def withheld_products(self) -> list[str]:
        """Those that it may read but for a member. They can change while its roles do not."""
        return [
            one for one in self._whole.products if self.principal.may("read", one) and not self.shows_app(one)
        ]

    def _members(self, name: str) -> list[str]:
        if name in self._whole.pipelines:
            return []
        return apps_of(self._states.get(name) or AppState(app=name), self._whole)

    def shows_cluster(self, name: str) -> bool:
        return self.is_total or f"Cluster/{name}" in self._titles

    @cached_property
    def configuration(self) -> Configuration:
        if self.is_total:
            return self._whole
        shown = filter(None, map(self.document, self._whole.documents.values()))
        return Configuration.model_construct(
            revision=self._whole.revision,
            epoch=self._whole.epoch,
            documents={document.title: document for document in shown},
            sets={title: name for title, name in self._whole.sets.items() if self._shows_title(title)},
            freezes=list(filter(self.shows_freeze, self._whole.freezes)),
            recalls=self._whole.recalls,
            relayed=frozenset(filter(self.shows_cluster, self._whole.relayed)),
            is_partial=True,
        )

    def survey(self, states: Mapping[str, AppState], world: World) -> tuple[dict[str, AppState], World]:
        """What an answer that spans apps may be worked out from."""
        shown = {app: state for app, state in states.items() if self.shows_app(app)}
        return shown, replace(world, configuration=self.configuration)

    def entry(self, event: Event[Fact]) -> Event[Fact] | None:
        """As much of a journal entry as it may see."""
        if self.is_total:
            return event
        if event.subject != SYSTEM:
            return event if self.shows_app(event.subject or "") else None
        match fact := event.data:
            case FreezeSet() | FreezeLifted() if self.shows_freeze(fact.freeze):
                return event
            case HoldsChanged():
                return self._own_holds(event, fact)
            case JournalRestored() | RecallIssued() | RecallLifted():
                return event
            case RequestAnswered() if fact.by == self.principal.name:
                return event
            case ConfigurationChanged():
                documents = list(filter(None, map(self.document, fact.documents)))
                deleted = list(filter(self._shows_title, fact.deleted))
                if documents or deleted:
                    part = fact.model_copy(update={"documents": documents, "deleted": deleted})
                    return event.model_copy(update={"data": part})
        return None

    def _own_holds(self, event: Event[Fact], fact: HoldsChanged) -> Event[Fact] | None:
        affected = {app: places for app, places in fact.affected.items() if self.shows_app(app)}
        own = {None, *(one for places in affected.values() for some in places.values() for one in some)}
        part = HoldsChanged(
            cluster=fact.cluster,
            placed=[one for one in fact.placed if one.namespace in own],
            lifted=[one for one in fact.lifted if one.namespace in own],
            affected=affected,
        )
        return event.model_copy(update={"data": part}) if affected else None

    def shows_freeze(self, freeze: Freeze) -> bool:
        return freeze.app is None or self.shows_app(freeze.app)

    def _shows_title(self, title: str) -> bool:
        kind, _, name = title.partition("/")
        return (
            self.shows_app(name)
            if kind in ("Pipeline", "Product")
            else kind == "HealthRule" or title in self._titles
        )

    def document(self, document: AnyDocument) -> AnyDocument | None:
        if not self._shows_title(document.title):
            return None
        if not isinstance(document, Identity):
            return document
        # Whether an approval counts depends on the approver's groups, and on nothing else about them.
        spec = IdentitySpec(groups=[group for group in document.spec.groups if group in self._groups])
        return document.model_copy(update={"metadata": Metadata(name=document.name), "spec": spec})

    @cached_property
    def _apps(self) -> list[str]:
        return list(filter(self.shows_app, self._whole.pipelines))

    @cached_property
    def _groups(self) -> set[str]:
        environments = [one for app in self._apps for one in self._whole.environments(app).values()]
        approvers = {group for one in environments if one.approval for group in one.approval.by}
        return approvers | {group for one in environments for rule in one.start for group in rule.trust}

    @cached_property
    def _titles(self) -> set[str]:
        members = (name for name in self._whole.identities if self._whole.is_member(name, self._groups))
        occupied = (
            there.target.cluster
            for app, state in self._states.items()
            if self.shows_app(app)
            for environment in state.environments.values()
            for there in environment.targets.values()
        )
        return {
            *(title for app in self._apps for title in self._used_by(app)),
            *(f"Identity/{name}" for name in members),
            *(f"Cluster/{name}" for name in occupied),
        }

    def _used_by(self, app: str) -> Iterator[str]:
        if shared := self._whole.pipelines[app].spec.environments_from:
            yield f"EnvironmentSet/{shared}"
        for environment in self._whole.environments(app).values():
            yield from (f"Cluster/{one.cluster}" for one in targets_of(self._whole, app, environment))
            yield from (f"StepTemplate/{one}" for one in recipe_of(self._whole, app, environment).templates)
