"""How one party gets into the bus. Each has its own login, so that ACLs can tell them apart."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from towpath.install.files import write_new
from towpath.install.parties import Written
from towpath.model.documents.validation import Invalid, validate_strictly
from towpath.model.errors import InputError
from towpath.runtime.files import read_file
from towpath.runtime.settings.bus import BusSettings, SaslSettings

MUTUAL_TLS = "mTLS"
AWS_IAM = "AWS_MSK_IAM"
KAFKA_CA = "kafka-ca.crt"
TOKEN_CA = "kafka-token-ca.crt"
_KAFKA_PORT = 9092
_HTTPS_PORT = 443


@dataclass(frozen=True)
class BusLogin:
    settings: Written
    files: list[Path]
    to_do: str = ""
    """What is left for a person."""


@dataclass(frozen=True)
class BusAccess:
    """What all parties have in common. None of it is secret."""

    url: str
    prefix: str
    tls: bool = False
    ca: Path | None = None
    mechanism: str | None = None
    """SASL's, or MUTUAL_TLS."""
    token_url: str | None = None
    scope: str | None = None
    token_ca: Path | None = None
    extensions: Mapping[str, str] = field(default_factory=dict)
    aws_region: str | None = None

    @classmethod
    def of(cls, bus: BusSettings) -> Self:
        mechanism = bus.sasl.mechanism or (MUTUAL_TLS if bus.tls.certificate_file else None)
        return cls(
            bus.url,
            bus.prefix,
            bus.uses_tls,
            bus.tls.ca_file,
            mechanism,
            bus.sasl.token_url,
            bus.sasl.scope,
            bus.sasl.token_ca_file,
            bus.sasl.extensions,
            bus.sasl.aws_region,
        )

    def check_oauth_flags(self) -> None:
        if self.mechanism != "OAUTHBEARER" and (self.token_url or self.extensions):
            raise InputError("--kafka-token-url and --kafka-extension need --kafka-login OAUTHBEARER")
        if not self.token_url and (self.scope or self.token_ca):
            raise InputError("--kafka-scope and --kafka-token-ca need --kafka-token-url")
        client = {"tokenUrl": self.token_url, "username": "any", "passwordFile": "any"}
        login = {"mechanism": "OAUTHBEARER", **(client if self.token_url else {"tokenFile": "any"})}
        try:
            validate_strictly(SaslSettings, {**login, "extensions": dict(self.extensions)})
        except Invalid as error:
            if error.mistakes[0].path[0] == "tokenUrl":
                raise InputError("--kafka-token-url: should be an https:// address without a login") from None
            raise InputError(f"--kafka-extension: {error.mistakes[0].message}") from None

    @property
    def is_on_one_host(self) -> bool:
        return self.url.startswith("sqlite:")

    @property
    def ports(self) -> set[int]:
        brokers = [] if self.is_on_one_host else self.url.removeprefix("kafka://").split(",")
        ports = {int(end) if (end := one.rpartition(":")[2]).isdecimal() else _KAFKA_PORT for one in brokers}
        if self.token_url:
            named = re.match(r"\w+://[^/]*:([0-9]+)(/|$)", self.token_url)
            ports.add(int(named[1]) if named else _HTTPS_PORT)
        # A service account's token is traded for AWS credentials at STS.
        return ports | {_HTTPS_PORT} if self.mechanism == AWS_IAM else ports

    def rights(self, role: str) -> str:
        """In words, with the command that prints them."""
        if self.mechanism == AWS_IAM:
            return f"the IAM policy of `towpath topics --msk-cluster ARN --acls {role}`"
        return f"the ACLs of `towpath topics --acls {role}`"

    def login(self, folder: Path, user: str) -> BusLogin:
        """Writes the files that can be made here."""
        tls_files: dict[str, Path] = {}
        sasl: Written = {}
        to_do = ""
        if self.ca:
            write_new(tls_files.setdefault("caFile", folder / KAFKA_CA), read_file(self.ca))
        if self.mechanism == MUTUAL_TLS:
            tls_files |= {"certificateFile": folder / "kafka.crt", "keyFile": folder / "kafka.key"}
            to_do = f"put a Kafka client certificate for {user} in {folder}/kafka.crt and kafka.key"
        elif self.mechanism == AWS_IAM:
            sasl = {"awsRegion": self.aws_region}
            to_do = f"create an IAM role for {user}, and let its service account or its person assume it"
        elif self.mechanism == "OAUTHBEARER" and not self.token_url:
            sasl = {"tokenFile": folder / "kafka-token"}
            to_do = f"put a Kafka token for {user} in {sasl['tokenFile']}, or name a mounted one instead"
        elif self.mechanism:
            write_new(password := folder / "kafka-password", secrets.token_hex(24), is_secret=True)
            sasl = {
                "username": user,
                "passwordFile": password,
                "tokenUrl": self.token_url,
                "scope": self.scope,
            }
            to_do = f"create the Kafka user {user} with the password in {password}"
            if self.token_url:
                to_do = f"create the OAuth client {user}, and put its secret in {password}"
            if self.token_ca:
                write_new(sasl.setdefault("tokenCaFile", folder / TOKEN_CA), read_file(self.token_ca))
        if self.extensions:
            sasl["extensions"] = dict(self.extensions)
        if "identityPoolId" in self.extensions:
            to_do += "; give it an identity pool of its own, under `extensions` in its settings"
        settings = {
            "url": self.url,
            "prefix": self.prefix,
            "tls": {"enabled": self.tls or None, **tls_files},
            "sasl": {"mechanism": self.mechanism, **sasl} if sasl else None,
        }
        files = [file for file in (*tls_files.values(), *sasl.values()) if isinstance(file, Path)]
        return BusLogin(settings, files, to_do)
