from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field

from towpath.model.base import Duration, Model
from towpath.runtime.settings.base import SettingsPath


class Login(Model):
    url: str
    """Where it is used, like `https://git.example.com/acme/*`. The first entry that matches counts."""
    username: str = "git"
    """Goes with `passwordFile`."""
    password_file: SettingsPath | None = None
    """A password or token. It is read at each use, so it can be rotated."""
    ca_file: SettingsPath | None = None
    """The certificate authorities to trust for this server, in PEM."""


class GitLogin(Login):
    ssh_key_file: SettingsPath | None = None
    """An unencrypted private key."""
    known_hosts_file: SettingsPath | None = None
    """By default the user's and the system's. An unknown or changed host key is always refused."""


class AllowedRepository(Model):
    url: str
    """`*` matches any text, but stays within the host where it stands for part of one."""
    branches: list[str] | None = None
    """Instead of the general `branches`."""


class Signers(Model):
    ssh_keys_file: SettingsPath | None = None
    """In the format of Git's `gpg.ssh.allowedSignersFile`."""
    gpg_keys_file: SettingsPath | None = None
    """Public keys, as `gpg --export` writes them."""


class GitSettings(Model):
    repositories: list[
        Annotated[
            AllowedRepository,
            BeforeValidator(
                lambda entry: {"url": entry} if isinstance(entry, str) else entry,
                json_schema_input_type=str | AllowedRepository,
            ),
        ]
    ] = Field(default_factory=lambda: [AllowedRepository(url="*")])
    """What the agent may fetch, submodules and remote bases included. The first entry that matches counts."""
    branches: list[str] = Field(default_factory=lambda: ["*", "tags/*"])
    """Every commit, pinned or not, must lie on one of these. Only a pattern that starts with `tags/` matches
    tags."""
    signed_by: Signers | None = None
    """The commit of each source and remote base must be signed by one of these keys. It needs `ssh-keygen` or
    `gpg`."""
    logins: list[GitLogin] = Field(default_factory=list)
    """Where none matches, the user's own Git and SSH configuration applies."""
    submodules: bool = True
    """Fetch submodules. Otherwise a render that needs one is refused."""
    wait_for_push: Duration = timedelta(seconds=5)
    """How long to look for a commit or branch that is not there yet."""
    timeout: Duration = timedelta(minutes=5)
    """The longest that one Git command may run."""
    cache_megabytes: int = Field(default=2048, ge=0)
    """Above this, the mirrors that were used longest ago are dropped."""
