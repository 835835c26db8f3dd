"""An app whose releases differ only in their image, for stories about gates and rollouts."""

import json
from datetime import datetime

from tests.support.app import App


def document(kind, name, spec):
    return {"apiVersion": "towpath/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def configure(sandbox, *documents, flags=()):
    sandbox.towpath("configure", "-f", "-", *flags, stdin="\n---\n".join(map(json.dumps, documents)))


class WebApp(App):
    def __init__(self, sandbox, folder):
        super().__init__(sandbox, folder)
        self._versions = {}
        self.commit(web=self.deployment("latest"))

    def pipeline(self, source=None, **environments):
        """Each environment is its fields."""
        spec = {
            "source": {"repo": self.sandbox.repo.url, "path": self.name, **(source or {})},
            "environments": [{"name": name, **fields} for name, fields in environments.items()],
        }
        return document("Pipeline", self.name, spec)

    def built(self, version, behaviour=None):
        """Builds it, and gives the flags that release it."""
        self._versions[self.build(version, behaviour)] = version
        return "--image", self.image(version)

    def ship(self, version, *flags, expect=0):
        return self.release(version, *self.built(version), *flags, expect=expect)

    def towpath(self, command, *arguments, **options):
        return self.sandbox.towpath(command, self.name, *arguments, **options)

    def runs(self, *targets):
        """For each target, the version that is fully rolled out there, or None."""
        return [self._versions.get(self.running(target)) for target in targets]

    def kubectl(self, target, *arguments):
        return self.sandbox.kubectl(target["cluster"], "--namespace", target["namespace"], *arguments)

    def objects(self, target, kind):
        return self.sandbox.clusters[target["cluster"]].list(kind, target["namespace"])

    def arrival(self, target):
        """When the first release got there, by the API server's clock, in whole seconds."""
        return datetime.fromisoformat(self.get(target)["metadata"]["creationTimestamp"]).timestamp()
