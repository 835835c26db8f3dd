"""The text that takes a secret's place when a render is repeated to see where that secret went."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache

from towpath.model.base import content_hash

# What is left separates the parts of a URL, a list or a document, and a template may fail without it.
_CONTENT = re.compile(rb"[\w\x80-\xff!%^*~+`()]")
_PEM_LABEL = re.compile(rb"-----BEGIN [A-Z0-9 ]*?(CERTIFICATE|PRIVATE KEY)-----")


def decoy(value: bytes, source: object, separators: bytes = b"") -> bytes:
    """Unlike the value in every letter and in these separators, and unlike the decoy of any other source."""
    tag = content_hash(str(source).encode())[:8].encode()
    if not _is_pem(value):
        return unlike(value, separators) + tag
    # Templates parse these, and skip the text before the first block.
    text = value.rstrip()
    blocks = [_pem_blocks()[label] for label in dict.fromkeys(_PEM_LABEL.findall(text))]
    return b"\n".join([re.sub(rb"\S", _other_letter, text) + tag, *blocks]) + value[len(text) :]


def unlike(value: bytes, separators: bytes = b"") -> bytes:
    return _CONTENT.sub(_other_letter, value).translate(bytes.maketrans(separators, b"x" * len(separators)))


def separators_in(values: Iterable[bytes]) -> bytes:
    """What their decoys keep unless told otherwise. The line breaks of a PEM are no secret."""
    return bytes(sorted({one for value in values if not _is_pem(value) for one in _CONTENT.sub(b"", value)}))


def _is_pem(value: bytes) -> bool:
    return value.lstrip().startswith(b"-----BEGIN")


def _other_letter(letter: re.Match[bytes]) -> bytes:
    return b"y" if letter[0] in b"xX" else b"x"


@cache
def _pem_blocks() -> dict[bytes, bytes]:
    """An authority and its key, the same in every process. Nothing that is made with them is kept."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = (
        Ed25519PrivateKey.from_private_bytes(bytes(range(32))),
        x509.Name.from_rfc4514_string("CN=decoy"),
    )
    start, end = (datetime(year, 1, 1, tzinfo=UTC) for year in (2000, 2100))
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    certificate = draft.add_extension(x509.BasicConstraints(True, None), critical=True).sign(key, None)
    return {
        b"CERTIFICATE": certificate.public_bytes(Encoding.PEM).strip(),
        b"PRIVATE KEY": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).strip(),
    }
