"""Reads manifests, and remembers them by their bytes: most are as they were in the release before."""

import hashlib
import json
from typing import NamedTuple

from towpath.model.yaml_text import Tally, YamlDocument, read_yaml
from towpath.runtime.recent import Recent

_ENTRY_BYTES = 400


class _Parsed(NamedTuple):
    documents: str
    """As JSON, so that each reader gets a copy of its own."""
    cost: Tally


_PARSED: Recent[_Parsed] = Recent(megabytes=4)


def read_manifests(content: bytes, file: str, tally: Tally) -> list[YamlDocument]:
    key = hashlib.sha256(content).digest()
    if (known := _PARSED.get(key)) and tally.add_if_allowed(known.cost):
        return [YamlDocument(file, line, data) for line, data in json.loads(known.documents)]
    written, aliased = tally.written, tally.aliased
    documents = read_yaml(content, file, tally=tally)
    text = json.dumps([(one.line, one.data) for one in documents])
    cost = Tally(tally.written - written, tally.aliased - aliased)
    _PARSED.put(key, _Parsed(text, cost), len(text) + _ENTRY_BYTES)
    return documents
