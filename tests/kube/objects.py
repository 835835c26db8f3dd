"""Small manifests."""

import copy


def thing(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def with_metadata(item, **metadata):
    return copy.deepcopy(item) | {"metadata": item["metadata"] | metadata}


def annotated(item, annotations):
    return with_metadata(item, annotations=item["metadata"].get("annotations", {}) | annotations)


def config_map(name="settings", **data):
    return thing("v1", "ConfigMap", name, data=data)


def secret(name="login", **data):
    return thing("v1", "Secret", name, stringData=data)


def namespace_object(name):
    return thing("v1", "Namespace", name)


def cluster_role(name, verb="get"):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]
    return thing("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=rules)


def binding(name, role, account, kind="Role"):
    return thing(
        "rbac.authorization.k8s.io/v1",
        "RoleBinding",
        name,
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
        subjects=[{"kind": "ServiceAccount", "name": account}],
    )


def claim(name="data", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, **spec}
    return thing("v1", "PersistentVolumeClaim", name, spec=spec)


def workload(image, name="web", kind="Deployment", label=None, container=None, **spec):
    labels = {"app": label or name}
    containers = [{"name": "web", "image": image, **(container or {})}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
    return thing(
        "apps/v1", kind, name, spec={"selector": {"matchLabels": labels}, "template": template, **spec}
    )


def job(image, name="migrate", **spec):
    pod = {"restartPolicy": "Never", "containers": [{"name": "run", "image": image}]}
    return thing("batch/v1", "Job", name, spec={"backoffLimit": 0, "template": {"spec": pod}, **spec})


def autoscaler(version="v2", target="web"):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}
    spec = {"scaleTargetRef": reference, "minReplicas": 1, "maxReplicas": 9}
    return thing(f"autoscaling/{version}", "HorizontalPodAutoscaler", target, spec=spec)


def definition(namespace, kind="Widget", scope="Namespaced", versions=("v1",), fields=("size",)):
    """In an API group of the test's own."""
    spec = {"type": "object", "properties": {name: {"type": "integer"} for name in fields}}
    status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}}
    served = [
        {"name": name, "served": True, "storage": not n, "schema": schema, "subresources": {"status": {}}}
        for n, name in enumerate(versions)
    ]
    plural, group = f"{kind.lower()}s", f"{namespace}.example.com"
    return thing(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{plural}.{group}",
        spec={"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": served},
    )


def widget(namespace, name="first", kind="Widget", version="v1", **spec):
    return thing(f"{namespace}.example.com/{version}", kind, name, spec=spec or {"size": 1})
