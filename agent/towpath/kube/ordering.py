"""The waves in which objects are applied. They are deleted in the opposite order."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TypeVar

from towpath.kube.identity import ObjectKey

T = TypeVar("T")

FOUNDATIONS = 0
_WAVES = (
    "CustomResourceDefinition Namespace",
    "ClusterRole ConfigMap ImageStream IngressClass LimitRange NetworkPolicy PersistentVolume PriorityClass "
    "ResourceQuota Role RuntimeClass SecurityContextConstraints ServiceAccount StorageClass",
    # A token Secret is deleted if its ServiceAccount is missing, and pods learn of Services when they start.
    "ClusterRoleBinding PersistentVolumeClaim RoleBinding Secret Service",
    "CronJob DaemonSet Deployment DeploymentConfig Job Pod ReplicaSet ReplicationController StatefulSet",
    # From here on, objects that need the workloads.
    "APIService HorizontalPodAutoscaler Ingress MutatingWebhookConfiguration PodDisruptionBudget "
    "ValidatingWebhookConfiguration",
)
_WAVE_OF = {kind: wave for wave, kinds in enumerate(_WAVES) for kind in kinds.split()}


def is_custom(key: ObjectKey) -> bool:
    built_in = "." not in key.group or key.group.endswith((".k8s.io", ".openshift.io"))
    return not built_in


def wave_of(key: ObjectKey) -> int:
    return len(_WAVES) if is_custom(key) else _WAVE_OF.get(key.kind, len(_WAVES))


def in_waves(items: Iterable[T], key: Callable[[T], ObjectKey]) -> list[list[T]]:
    def wave(item: T) -> int:
        return wave_of(key(item))

    return [list(group) for _, group in groupby(sorted(items, key=wave), key=wave)]
