"""YAML for people, which Kubernetes and Towpath read back as the same data."""

from collections.abc import Iterable

import yaml

from towpath.model.text.scalars import kubernetes_scalar
from towpath.model.text.wording import harmless


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """PyYAML would leave `y` and `1e3` unquoted, which Kubernetes does not read as text."""
        needs_quotes = kubernetes_scalar(text) != text or harmless(text) != text
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, '"' if needs_quotes else "|" * ("\n" in text) or None
        )


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(documents: Iterable[object]) -> str:
    text: str = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**31)
    return text.removesuffix("\n")
