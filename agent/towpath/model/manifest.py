import base64
import contextlib
import re
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import ConfigDict, Field

from towpath.model.base import KubeObject, Model

FieldPath = tuple[str | int, ...]

_CONTEXT_BYTES = 200
SHA256 = re.compile(r"[0-9a-f]{64}")


class Excerpt(Model):
    """A value, and the text on either side of it by which to find its successor."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    value: bytes
    before: bytes = b""
    after: bytes = b""

    @classmethod
    def of(cls, value: bytes, text: bytes) -> "Excerpt":
        before, _, after = text.partition(value)
        return cls(value=value, before=before[-_CONTEXT_BYTES:], after=after[:_CONTEXT_BYTES])

    def counterpart(self, text: bytes) -> tuple[int, bytes] | None:
        """What stands in its place in another text, after the number of bytes around it that agree."""
        if not self.before and not self.after:
            return (2 * _CONTEXT_BYTES, text) if text else None
        line = self.before.rpartition(b"\n")[2] or self.before
        starts = [n + 1 for n, byte in enumerate(text) if byte == self.before[-1]] if self.before else [0]
        found = []
        for start in starts:
            behind = text[max(0, start - _CONTEXT_BYTES) : start]
            lead = _agreement(self.before[::-1], behind[::-1])
            ends = {start + len(self.value)}
            # Only the same words before it show that a value of another length is the same thing.
            if lead >= len(line):
                ends.add(text.find(self.after[:1], start) if self.after else len(text))
                ends.add(text.rfind(self.after[:1], start, (text + b"\n").find(b"\n", start)))
            for end in ends:
                is_whole = start < end <= len(text) and text[end : end + 1] == self.after[:1]
                if is_whole and text.count(b"\n", start, end) == self.value.count(b"\n"):
                    trail = _agreement(self.after, text[end:])
                    found.append((lead + trail + (end - start == len(self.value)), text[start:end]))
        return max(found, default=None)


def _agreement(one: bytes, other: bytes) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((count for count, (a, b) in pairs if a != b), min(len(one), len(other)))


class Reuse(Model):
    """A field holds a value that belongs to a key of a live Secret or ConfigMap, and follows that key."""

    field: FieldPath
    kind: str
    namespace: str
    name: str
    key: str
    excerpt: Excerpt
    within: FieldPath | None = None
    """Where the value stands, if the key was read as a YAML document."""


@dataclass
class Manifest:
    """One rendered object on its way to a cluster."""

    object: KubeObject
    file: str
    """Where it came from, for messages, like `shop/dev/web.yaml:12`."""
    encrypted: bool = False
    """Its file was decrypted, so all its values are secret, whatever its kind."""
    in_crds_folder: bool = False
    """It is from a chart's `crds/`, which Helm only creates where it is missing."""
    varying: list[FieldPath] = field(default_factory=list)
    """Fields that another render of the same files may fill otherwise: by chance, the time or a lookup."""
    confidential: list[FieldPath] = field(default_factory=list)
    """Fields that may hold something from a Secret."""
    reused: list[Reuse] = field(default_factory=list, repr=False)
    decoy_fields: Annotated[list[FieldPath] | None, Field(exclude=True)] = None
    """In a plan, the fields that a template filled from decoys, if that is known. It is never stored."""


def data_of(kube_object: KubeObject | None) -> dict[str, bytes]:
    """The keys of a Secret or ConfigMap, decoded. Malformed ones are the API server's to refuse."""
    found: dict[str, bytes] = {}
    for part in ("data", "binaryData", "stringData"):
        entries = (kube_object or {}).get(part)
        for key, text in entries.items() if kube_object and isinstance(entries, dict) else ():
            with contextlib.suppress(ValueError, TypeError, AttributeError):
                found[key] = base64.b64decode(text) if is_encoded(kube_object, (part, key)) else text.encode()
    return found


def is_checksum(path: FieldPath, value: object) -> bool:
    """Charts put a Secret's hash on their pods, and a hash lets whoever reads it test guesses."""
    return isinstance(value, str) and "checksum" in str(path[-1]) and bool(SHA256.fullmatch(value))


def is_encoded(kube_object: KubeObject | None, path: FieldPath) -> bool:
    kind = kube_object and kube_object.get("kind")
    return len(path) == 2 and (kind, path[0]) in (("Secret", "data"), ("ConfigMap", "binaryData"))
