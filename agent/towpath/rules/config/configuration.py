"""What the `_system` chain adds up to: documents and freezes, as one unchanging value per revision."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import cached_property, wraps
from typing import Any, Self, TypeVar, TypeVarTuple, cast

from pydantic import Field

from towpath.model.base import SHARED, Model
from towpath.model.documents.customization import merge_kustomize
from towpath.model.documents.kinds import (
    AnyDocument,
    Cluster,
    Document,
    EnvironmentSet,
    HealthRule,
    Identity,
    Notification,
    Pipeline,
    Product,
    StepTemplate,
)
from towpath.model.documents.pipeline import Environment, Override, Predecessors
from towpath.model.events.facts import (
    ClusterInvited,
    ConfigurationChanged,
    Fact,
    Freeze,
    FreezeLifted,
    FreezeSet,
    Invitation,
    JournalRestored,
    RecallIssued,
    RecallLifted,
)
from towpath.model.events.routes import RoutesChanged
from towpath.model.state.actor import Actor
from towpath.model.state.recall import Recall
from towpath.model.text.interpolation import merge_values
from towpath.model.text.patterns import fits_any

D = TypeVar("D", bound=AnyDocument)
T = TypeVar("T")
Names = TypeVarTuple("Names")


class Configuration(Model):
    revision: int = 0
    epoch: int = 0
    """Of all orders: the Unix time of the first revision or the last import, to outrank lost ones."""
    documents: dict[str, Document] = Field(default_factory=dict)
    """By title, like `Pipeline/shop`."""
    sets: dict[str, str] = Field(default_factory=dict)
    """The set that a document belongs to, by title."""
    freezes: list[Freeze] = Field(default_factory=list)
    recalls: list[Recall] = Field(default_factory=list)
    """Of images."""
    retired: dict[str, dict[str, list[str]]] = Field(default_factory=dict)
    """By app, the environments that have left its pipeline, each with those that it stood beside."""
    invitations: dict[str, Invitation] = Field(default_factory=dict)
    """By their keys."""
    revoked_keys: dict[str, str] = Field(default_factory=dict)
    """The deleted cluster that each belonged to, until there is one of that name again."""
    relayed: frozenset[str] = frozenset()
    """The clusters whose orders are in the shared topic. A deleted one stays, to be told to let go."""
    moves: dict[str, int] = Field(default_factory=dict)
    """For each cluster whose orders have moved to another topic, the number of its last move among all."""
    is_partial: bool | None = None
    """True of what a reader of only some apps is shown."""

    @classmethod
    def of(cls, documents: Iterable[AnyDocument]) -> Self:
        return cls(documents={document.title: document for document in documents})

    def after(self, fact: Fact, at: datetime) -> "Configuration":
        revised, sets, freezes, retired = self, self.sets, self.freezes, self.retired
        epoch, revoked_keys = self.epoch or int(at.timestamp()), self.revoked_keys
        recalls = self.recalls
        match fact:
            case ConfigurationChanged():
                changed = {document.title: document for document in fact.documents}
                documents = {
                    title: one
                    for title, one in (self.documents | changed).items()
                    if title not in fact.deleted
                }
                sets = {title: name for title, name in sets.items() if title in documents}
                sets |= dict.fromkeys(changed, fact.set) if fact.set else {}
                revised = self._with(documents=documents)
                retired, freezes = self._follow_renames(revised, {*changed, *fact.deleted})
                revoked_keys = self._revoked_after(fact)
            case ClusterInvited():
                pass
            case RoutesChanged():
                names = {*fact.added, *fact.moved}
                return self._with(
                    relayed=self.relayed | names if fact.via == "https" else self.relayed - names,
                    moves=self.moves | dict.fromkeys(fact.moved, self.last_move + 1),
                )
            case FreezeSet(freeze=made, replaces=replaced):
                # Those that seem to have run out stay: the clock may be wrong.
                freezes = [
                    one
                    for one in freezes
                    if one.scope_key != made.scope_key
                    or (replaced is not None and one.revision not in replaced)
                ]
                freezes.append(made)
            case FreezeLifted(freeze=lifted):
                # One of all apps goes with the copies that renamed environments took along.
                freezes = [
                    one
                    for one in freezes
                    if one.revision != lifted.revision or (lifted.app and one.scope_key != lifted.scope_key)
                ]
            case RecallIssued():
                recalls = [*recalls, fact.recall]
            case RecallLifted():
                recalls = [one for one in recalls if one != fact.recall]
            case JournalRestored():
                epoch = fact.epoch
            case _:
                return self
        return revised._with(
            revision=self.revision + 1,
            epoch=epoch,
            sets=sets,
            freezes=freezes,
            recalls=recalls,
            retired=retired,
            invitations=self._invitations_after(fact, at),
            revoked_keys=revoked_keys,
        )

    def with_documents(self, documents: dict[str, Document]) -> "Configuration":
        return self._with(documents=documents)

    def _with(self, **changes: Any) -> "Configuration":
        """Not `model_copy`, which would take every cached property along."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        revised = self.model_construct(**fields | changes)
        if revised.documents is self.documents:
            vars(revised).update(_environments=self._environments, _derived=self._derived)
        return revised

    def _invitations_after(self, fact: Fact, at: datetime) -> dict[str, Invitation]:
        kept = {key: one for key, one in self.invitations.items() if one.is_remembered(at)}
        match fact:
            case ClusterInvited(invitation=new):
                others = {key: one for key, one in kept.items() if one.cluster != new.cluster or one.used_by}
                return others | {new.key: new}
            case ConfigurationChanged(invitation=str(key), documents=[Cluster() as cluster]) if key in kept:
                return kept | {key: kept[key].model_copy(update={"used_by": cluster.spec.keys[0]})}
            case ConfigurationChanged():
                return {key: one for key, one in kept.items() if f"Cluster/{one.cluster}" not in fact.deleted}
            case JournalRestored():
                # Any of them may have been used since the export.
                return {}
        return kept

    def _revoked_after(self, fact: ConfigurationChanged) -> dict[str, str]:
        configured = {one.name for one in fact.documents if isinstance(one, Cluster)}
        deleted = [one for one in map(self.documents.get, fact.deleted) if isinstance(one, Cluster)]
        kept = {key: name for key, name in self.revoked_keys.items() if name not in configured}
        return kept | {key: cluster.name for cluster in deleted for key in cluster.spec.keys}

    def _follow_renames(
        self, revised: "Configuration", touched: set[str]
    ) -> tuple[dict[str, dict[str, list[str]]], list[Freeze]]:
        """Gives `retired` and `freezes`. Any new environment may be a retired one, and takes its freeze."""
        retired, freezes = dict(self.retired), self.freezes
        affects_all = any(title.startswith("EnvironmentSet/") for title in touched)
        for app in {*self.pipelines, *revised.pipelines}:
            if not affects_all and f"Pipeline/{app}" not in touched:
                continue
            before, now = list(self.environments(app)), revised.environments(app)
            gone = retired.pop(app, {}) | dict.fromkeys(before, before)
            if gone := {name: beside for name, beside in gone.items() if name not in now}:
                retired[app] = gone
            for freeze in [one for one in freezes if one.app in (None, app) and one.environment in gone]:
                heirs = [name for name in now if name not in (*before, *gone[freeze.environment or ""])]
                freezes = _passed_on(freezes, freeze, app, heirs)
        return retired, freezes

    def freezes_at(self, now: datetime) -> list[Freeze]:
        return [freeze for freeze in self.freezes if freeze.stands_at(now)]

    @cached_property
    def pipelines(self) -> dict[str, Pipeline]:
        return self._named(Pipeline)

    @cached_property
    def products(self) -> dict[str, Product]:
        return self._named(Product)

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """By product, the apps that its next release would have."""
        return {
            name: [app for app in self.pipelines if fits_any(app, product.spec.apps)]
            for name, product in self.products.items()
        }

    @cached_property
    def apps_in_products(self) -> set[str]:
        return {app for apps in self.members.values() for app in apps}

    @cached_property
    def environment_sets(self) -> dict[str, EnvironmentSet]:
        return self._named(EnvironmentSet)

    @cached_property
    def templates(self) -> dict[str, StepTemplate]:
        return self._named(StepTemplate)

    @cached_property
    def health_rules(self) -> dict[str, HealthRule]:
        return self._named(HealthRule)

    @cached_property
    def clusters(self) -> dict[str, Cluster]:
        return self._named(Cluster)

    @cached_property
    def identities(self) -> dict[str, Identity]:
        return self._named(Identity)

    @cached_property
    def notifications(self) -> dict[str, Notification]:
        return self._named(Notification)

    @cached_property
    def order_readers(self) -> list[str]:
        """Those that have a topic of orders: each cluster with its own, and SHARED for the others."""
        return sorted({SHARED if name in self.relayed else name for name in self.clusters})

    @cached_property
    def last_move(self) -> int:
        return max(self.moves.values(), default=0)

    @cached_property
    def server_keys(self) -> set[str]:
        return {key for one in self.identities.values() if one.spec.speaks_for for key in one.spec.keys}

    @cached_property
    def cluster_by_key(self) -> dict[str, str]:
        return {key: cluster.name for cluster in self.clusters.values() for key in cluster.spec.keys}

    @cached_property
    def identity_by_key(self) -> dict[str, Identity]:
        return {key: identity for identity in self.identities.values() for key in identity.spec.keys}

    @cached_property
    def identity_by_token(self) -> dict[str, Identity]:
        return {token: identity for identity in self.identities.values() for token in identity.spec.tokens}

    @cached_property
    def needed_apps(self) -> set[str]:
        """Those that some environment depends on."""
        environments = (one for app in self.pipelines for one in self.environments(app).values())
        return {dependency.app for one in environments for dependency in one.depends_on}

    @cached_property
    def subscribers(self) -> list[str]:
        """The apps that discovery looks at something for."""
        pipelines = self.pipelines.values()
        return [one.name for one in pipelines if any(each.is_polled for each in one.spec.subscriptions)]

    def environments(self, app: str) -> dict[str, Environment]:
        """In the order written, with overrides merged in and every `after` spelled out."""
        if (known := self._environments.get(app)) is None and app in self.pipelines:
            known = self._environments[app] = self._resolve(self.pipelines[app])
        return known or {}

    def is_member(self, identity: str, groups: Iterable[str]) -> bool:
        """An identity is also the only member of a group of its own name."""
        found = self.identities.get(identity)
        return not {identity, *(found.spec.groups if found else ())}.isdisjoint(groups)

    def is_among(self, actor: Actor, groups: Collection[str]) -> bool:
        """A person is in the groups of the Identities that they matched."""
        return any(self.is_member(identity, groups) for identity in actor.identities)

    @cached_property
    def _environments(self) -> dict[str, dict[str, Environment]]:
        return {}

    @cached_property
    def _derived(self) -> dict[tuple[object, ...], Any]:
        return {}

    def _named(self, kind: type[D]) -> dict[str, D]:
        prefix = f"{kind.__name__}/"
        titles = sorted(title for title in self.documents if title.startswith(prefix))
        return {title[len(prefix) :]: cast("D", self.documents[title]) for title in titles}

    def _resolve(self, pipeline: Pipeline) -> dict[str, Environment]:
        shared = self.environment_sets.get(pipeline.spec.environments_from or "")
        resolved: dict[str, Environment] = {}
        for environment in shared.spec.environments if shared else pipeline.spec.environments:
            override = pipeline.spec.overrides.get(environment.name, Override())
            changes = {name: value for name, value in override if value is not None}
            changes["values"] = merge_values(environment.values, override.values)
            changes["values_from"] = environment.values_from + override.values_from
            changes["patches"] = environment.patches + override.patches
            changes["kustomize"] = merge_kustomize(environment.kustomize, override.kustomize)
            changes["after"] = environment.after or Predecessors(all=list(resolved)[-1:])
            resolved[environment.name] = environment.model_copy(update=changes)
        return resolved


def derived(function: Callable[[Configuration, *Names], T]) -> Callable[[Configuration, *Names], T]:
    """Keeps each result until the documents change. So it may read nothing else, and nobody may alter it."""

    @wraps(function)
    def remembered(configuration: Configuration, *names: *Names) -> T:
        known: dict[tuple[object, ...], T] = configuration._derived
        if (found := known.get((function, names))) is None:
            found = known[function, names] = function(configuration, *names)
        return found

    return remembered


def _passed_on(freezes: list[Freeze], freeze: Freeze, app: str, heirs: list[str]) -> list[Freeze]:
    """One of all apps stays, for those that are not renamed yet."""
    copies = [freeze.model_copy(update={"app": app, "environment": name}) for name in heirs]
    kept = [one for one in freezes if one != freeze or not (heirs and freeze.app)]
    return [*kept, *(one for one in copies if one not in kept)]
