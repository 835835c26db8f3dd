"""The labels, annotations and names that Towpath writes and reads."""

from functools import lru_cache

from towpath.kube.objects.identity import Owner
from towpath.model.base import KubeObject

# Written on every object. APP is also a label, which is what watches select.
APP = "towpath.dev/app"
ENVIRONMENT = "towpath.dev/environment"
RELEASE = "towpath.dev/release"
COMMIT = "towpath.dev/commit"
OWNERS = "towpath.dev/owners"
CONTENT = "towpath.dev/content"
RUN = "towpath.dev/run"
STAMPS = (APP, ENVIRONMENT, RELEASE, COMMIT)
DECLARED_SYNC_OPTIONS = "towpath.dev/declared-sync-options"
"""Where Argo CD's annotation has been added to, to keep a former owner from deleting the object."""
WRITTEN = (*STAMPS, OWNERS, CONTENT, RUN, DECLARED_SYNC_OPTIONS)

# Set by users.
RECREATE = "towpath.dev/recreate"
CREATE_ONLY = "towpath.dev/create-only"
PRUNE = "towpath.dev/prune"
TAKE_FROM = "towpath.dev/take-from"
SWITCHES = (RECREATE, CREATE_ONLY, PRUNE)
_FLUX_APPLY_POLICY = "kustomize.toolkit.fluxcd.io/ssa"

NAMESPACE_HOLD = "towpath-hold"
CLUSTER_HOLD = "towpath-cluster-hold"
STATE_OF = "towpath.dev/state-of"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

BOOKKEEPER = "towpath"
"""The field manager of everything but an app's declared fields."""


def manager_of(app: str) -> str:
    return f"{BOOKKEEPER}:{app}"


def annotations(kube_object: KubeObject) -> dict[str, str]:
    return kube_object["metadata"].get("annotations") or {}


def labels(kube_object: KubeObject) -> dict[str, str]:
    return kube_object["metadata"].get("labels") or {}


def is_on(kube_object: KubeObject, switch: str) -> bool:
    given = annotations(kube_object)
    if switch == CREATE_ONLY and switch not in given:
        return str((labels(kube_object) | given).get(_FLUX_APPLY_POLICY)).lower() == "ifnotpresent"
    return given.get(switch) == "true"


def owners_of(kube_object: KubeObject) -> list[Owner]:
    return list(_owners_in(annotations(kube_object).get(OWNERS, "")))


@lru_cache(maxsize=64)
def _owners_in(listed: str) -> tuple[Owner, ...]:
    return tuple(owner for text in listed.split(",") if (owner := Owner.parse(text)))


def owners_text(owners: list[Owner]) -> str:
    return ",".join(map(str, sorted(owners)))
