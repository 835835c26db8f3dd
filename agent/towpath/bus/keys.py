"""Ed25519 keys: private ones in PEM files, public ones as one line of text."""

import base64
import os
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from towpath.model.errors import InputError
from towpath.model.text.yaml import as_utf8
from towpath.runtime.files import read_file

_SCHEME = "ed25519:"


class PrivateKey:
    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        """Without an argument, a new one."""
        self._key = key or Ed25519PrivateKey.generate()
        self.public = _SCHEME + base64.b64encode(self._key.public_key().public_bytes_raw()).decode()

    @classmethod
    def load(cls, path: Path | None) -> "PrivateKey":
        if path is None:
            raise InputError("no signing key: set `key` in the settings; `towpath keygen` makes one")
        return cls.parse(read_file(path), str(path))

    @classmethod
    def from_seed(cls, seed: bytes) -> "PrivateKey":
        return cls(Ed25519PrivateKey.from_private_bytes(seed))

    @classmethod
    def parse(cls, pem: bytes, place: str) -> "PrivateKey":
        # It loads every other kind of key, and a command that only reads needs none.
        from cryptography.hazmat.primitives import serialization

        try:
            key = serialization.load_pem_private_key(as_utf8(pem), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise InputError(f"{place}: not an unencrypted Ed25519 private key in PEM form")
        return cls(key)

    @property
    def pem(self) -> bytes:
        from cryptography.hazmat.primitives import serialization

        return self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def save(self, path: Path) -> None:
        """Never overwrites: a lost key cannot be made again."""
        try:
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(self.pem)
        except FileExistsError:
            raise InputError(f"{path} exists, and a key is never overwritten") from None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    def derive(self, purpose: str) -> bytes:
        """A 256-bit secret that gives away neither this key nor the secret for another purpose."""
        return HKDF(SHA256(), 32, None, purpose.encode()).derive(self._key.private_bytes_raw())

    def sign(self, content: bytes) -> str:
        return base64.b64encode(self._key.sign(content)).decode()


def is_signed_by(public_key: str, signature: str, content: bytes) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(public_key.removeprefix(_SCHEME)))
        key.verify(base64.b64decode(signature, validate=True), content)
    except (InvalidSignature, ValueError):
        return False
    return True
