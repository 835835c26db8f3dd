"""Where the bus is, and how to log in to it."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    model_validator,
)

from towpath.model.base import Duration, Model, text_like
from towpath.model.documents.credentials import is_protected, web_address
from towpath.runtime.settings.base import SettingsPath

_TOKEN_URL = r"https://[^@\s]+|http://(localhost|127\.0\.0\.1)(:[0-9]+)?/[^@\s]*"
_LABEL = r"[-_A-Za-z0-9]{1,63}"
_BROKER = rf"(\[[0-9A-Fa-f:.]+\]|{_LABEL}(\.{_LABEL})*\.?)(:[0-9]{{1,5}})?"
_BUS_URL = rf"kafka://{_BROKER}(,{_BROKER})*|sqlite:.+"
_RELAYED = ("https://", "http://")


# How a process secures its connections to Kafka. Files are read at each connection, so they may rotate.


class TlsSettings(Model):
    enabled: bool = False
    """Implied by any of the files, and by AWS_MSK_IAM."""
    ca_file: SettingsPath | None = None
    """The authorities to trust, in PEM. By default the system's."""
    certificate_file: SettingsPath | None = None
    """For mutual TLS: this process's certificate chain, in PEM."""
    key_file: SettingsPath | None = None
    """The certificate's unencrypted private key, unless it is in the same file."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("keyFile needs a certificateFile")
        return self

    @property
    def in_use(self) -> bool:
        return bool(self.enabled or self.ca_file or self.certificate_file)


_ExtensionName = Annotated[str, *text_like(r"(?!auth$)[A-Za-z]+", "a name of letters only, other than auth")]
_ExtensionValue = Annotated[str, *text_like(r"[ -~]+", "printable ASCII")]


class SaslSettings(Model):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None = None
    """Without it there is no login. AWS_MSK_IAM finds credentials as AWS's own tools do, and needs the extra
    `aws`."""
    username: str | None = None
    """With a password. With `tokenUrl`, the client id."""
    password: SecretStr | None = None
    """With `tokenUrl`, the client secret. Meant for TOWPATH_BUS_SASL_PASSWORD."""
    password_file: SettingsPath | None = None
    """Holds the password."""
    token_file: SettingsPath | None = None
    """OAUTHBEARER: a token that something else keeps fresh, such as a service account's."""
    token_url: Annotated[str, *text_like(_TOKEN_URL, "an https:// address")] | None = None
    """OAUTHBEARER: where to get tokens with the client credentials grant."""
    scope: str | None = None
    """What to ask `tokenUrl` for."""
    token_ca_file: SettingsPath | None = None
    """Authorities to trust for `tokenUrl` besides the system's, in PEM."""
    extensions: dict[_ExtensionName, _ExtensionValue] = Field(default_factory=dict)
    """OAUTHBEARER: sent with the token, like Confluent Cloud's `logicalCluster` and `identityPoolId`."""
    aws_region: Annotated[str, *text_like(r"[a-z]+(-[a-z]+)+-[0-9]+", "a region")] | None = None
    """AWS_MSK_IAM: the brokers' region. By default the one in their names, or else AWS_REGION."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        tokens = [source for source in (self.token_file, self.token_url) if source]
        passwords = [source for source in (self.password, self.password_file) if source]
        if self.token_ca_file and not self.token_url:
            raise ValueError("tokenCaFile needs a tokenUrl")
        if self.extensions and self.mechanism != "OAUTHBEARER":
            raise ValueError("extensions are for OAUTHBEARER only")
        if self.aws_region and self.mechanism != "AWS_MSK_IAM":
            raise ValueError("awsRegion is for AWS_MSK_IAM only")
        if self.mechanism is None:
            if tokens or passwords or self.username:
                raise ValueError("mechanism is required")
        elif self.mechanism == "AWS_MSK_IAM":
            if tokens or passwords or self.username:
                raise ValueError("AWS_MSK_IAM takes no username, password or token")
        elif self.mechanism != "OAUTHBEARER" and tokens:
            raise ValueError("tokenFile and tokenUrl are for OAUTHBEARER only")
        elif self.mechanism == "OAUTHBEARER" and len(tokens) != 1:
            raise ValueError("OAUTHBEARER needs either tokenFile or tokenUrl")
        elif not self.token_file and not (self.username and len(passwords) == 1):
            raise ValueError(f"{self.mechanism} needs a username, and either password or passwordFile")
        return self


def _check_bus_url(url: str) -> str:
    if url.startswith(_RELAYED):
        if not is_protected(web_address(url)):
            raise ValueError("should start with https://, as orders must not travel in the clear")
        return url
    # The text is not quoted: people put passwords into URLs.
    if not re.fullmatch(_BUS_URL, url) or (
        url.startswith("kafka:") and any(int(port) > 65535 for port in re.findall(r":([0-9]+)(?:,|$)", url))
    ):
        raise ValueError(
            "should be kafka://HOST:PORT[,HOST:PORT…], https://HOST or sqlite:PATH; a login goes in bus.sasl"
        )
    return url


def _check_timeout(timeout: timedelta) -> timedelta:
    if not timedelta(milliseconds=100) <= timeout <= timedelta(minutes=5):
        raise ValueError("should be between 100ms and 5m")
    return timeout


class BusSettings(Model):
    url: Annotated[str, AfterValidator(_check_bus_url)]
    """`kafka://HOST:PORT[,HOST:PORT…]`, `sqlite:PATH`, or the `https://` address of `towpath serve`."""
    prefix: Annotated[str, *text_like(r"[-._A-Za-z0-9]{0,100}", "a valid start of a topic name")] = "towpath."
    """The start of every topic, group and transactional id."""
    partitions: int = Field(default=8, ge=1, le=1024)
    """Of the topics that coordinators share. It counts only when they are created."""
    replicas: int | None = Field(default=None, ge=1)
    """Of the topics that Towpath creates. By default 3, or as many as there are brokers, up or down.
    From 3 on they get `min.insync.replicas=2`."""
    create_topics: bool = True
    """Whether the coordinator creates missing topics."""
    timeout: Annotated[Duration, AfterValidator(_check_timeout)] = timedelta(seconds=10)
    """For one operation, retries included. A coordinator's commit gets twice as long."""
    tls: TlsSettings = Field(default_factory=TlsSettings)
    """For connections to Kafka or to the server. A server is also trusted by the system's authorities."""
    sasl: SaslSettings = Field(default_factory=SaslSettings)
    """The login to Kafka."""

    @property
    def is_relayed(self) -> bool:
        return self.url.startswith(_RELAYED)

    @property
    def uses_tls(self) -> bool:
        """MSK takes its IAM login over TLS only."""
        return self.tls.in_use or self.sasl.mechanism == "AWS_MSK_IAM"


NO_BUS = BusSettings.model_construct(url="")
