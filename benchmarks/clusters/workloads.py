"""Apps of components, each a Deployment without replicas, a Service, a ConfigMap and a ServiceAccount."""

import json
from dataclasses import dataclass

import yaml

from towpath.model.base import KubeObject

OBJECTS_PER_COMPONENT = 4
STAMP = "example.com/stamp"


@dataclass(frozen=True)
class Workload:
    """One release of an app."""

    name: str
    objects: int
    base_image: str
    image: str
    """Of the first component. The others run `base_image`."""
    stamp: str
    """Every object has it."""

    def components(self) -> list[list[KubeObject]]:
        return [
            self._component(f"{self.name}-{number}", self.base_image if number else self.image)
            for number in range(self.objects // OBJECTS_PER_COMPONENT)
        ]

    def all_objects(self) -> list[KubeObject]:
        return [one for component in self.components() for one in component]

    def plain_files(self) -> dict[str, str]:
        return {f"{one[0]['metadata']['name']}.yaml": _as_yaml(one) for one in self.components()}

    def kustomize_files(self) -> dict[str, str]:
        files = self.plain_files()
        return files | {"kustomization.yaml": json.dumps({"resources": list(files)})}

    def chart_files(self) -> dict[str, str]:
        chart = {"apiVersion": "v2", "name": self.name, "version": "1.0.0"}
        templates = {f"templates/{name}": text for name, text in self.plain_files().items()}
        return templates | {"Chart.yaml": json.dumps(chart)}

    def _component(self, name: str, image: str) -> list[KubeObject]:
        def of_kind(api_version: str, kind: str, **fields: object) -> KubeObject:
            metadata = {"name": name, "labels": {"app": name}, "annotations": {STAMP: self.stamp}}
            return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

        container = {
            "name": "main",
            "image": image,
            "ports": [{"name": "http", "containerPort": 8080}],
            "envFrom": [{"configMapRef": {"name": name}}],
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
        }
        pod = {
            "metadata": {"labels": {"app": name}},
            "spec": {"serviceAccountName": name, "containers": [container]},
        }
        service = {
            "clusterIP": "None",
            "selector": {"app": name},
            "ports": [{"port": 80, "targetPort": "http"}],
        }
        return [
            of_kind(
                "apps/v1",
                "Deployment",
                spec={"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": pod},
            ),
            of_kind("v1", "Service", spec=service),
            of_kind("v1", "ConfigMap", data={"LOG_LEVEL": "info", "STAMP": self.stamp}),
            of_kind("v1", "ServiceAccount"),
        ]


def _as_yaml(objects: list[KubeObject]) -> str:
    return yaml.dump_all(objects, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))
