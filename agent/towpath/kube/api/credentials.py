"""Where the API server is and who we are there, kept fresh."""

import asyncio
import os
import ssl
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from towpath.kube.api.grant import Grant
from towpath.model.errors import InputError, TemporaryError

if TYPE_CHECKING:
    from towpath.kube.api.kubeconfig import Kubeconfig

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60
_PLUGIN_SECONDS = 60


@dataclass(frozen=True)
class KubeLogin:
    server: str
    server_name: str | None
    proxy: str | None
    verify: bool
    authority: bytes
    certificate: bytes
    key: bytes = field(repr=False)
    authorization: str = field(repr=False)
    acts_as: str | None


def pod_namespace() -> str | None:
    """Of the pod that this process runs in."""
    file = POD_ACCOUNT / "namespace"
    return file.read_text().strip() if file.exists() else None


class Credentials:
    """In kubectl's order: the file given, `KUBECONFIG`, `~/.kube/config`, the pod's service account."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._context = context
        named = kubeconfig or os.environ.get("KUBECONFIG")
        self._files = str(named or "~/.kube/config")
        # kubectl also turns to the pod if a named file is missing, so that a slip changes the cluster.
        self._in_pod = (
            not named
            and not context
            and (POD_ACCOUNT / "token").exists()
            and not (self._has_file() and self._kubeconfig().has_current_context())
        )
        self._lock = asyncio.Lock()
        self._current: tuple[KubeLogin, ssl.SSLContext] | None = None
        self._good_until = 0.0
        self.namespace = pod_namespace() if self._in_pod else self._kubeconfig().namespace()

    async def current(self) -> tuple[KubeLogin, ssl.SSLContext]:
        async with self._lock:
            if self._current is None or time.time() >= self._good_until:
                try:
                    async with asyncio.timeout(_PLUGIN_SECONDS):
                        # A pod's login needs no folder, and so works on a full disk.
                        folder = (
                            nullcontext("") if self._in_pod else TemporaryDirectory(prefix="towpath-keys-")
                        )
                        with folder as key_folder:
                            self._current = await self._log_in(key_folder)
                except TimeoutError:
                    raise TemporaryError("the kubeconfig's credential plugin did not finish") from None
                except (InputError, OSError, ValueError) as error:
                    raise TemporaryError(f"cannot load the cluster's credentials: {error}") from None
            return self._current

    def rejected(self, login: KubeLogin) -> None:
        if self._current and self._current[0] is login:
            self._good_until = 0

    async def _log_in(self, key_folder: str) -> tuple[KubeLogin, ssl.SSLContext]:
        good_until = time.time() + _REREAD_SECONDS
        grant = _pod_grant() if self._in_pod else await self._kubeconfig().log_in(key_folder)
        if expiry := grant.expiry:
            good_until = expiry.timestamp() - min(_REREAD_SECONDS, (expiry.timestamp() - time.time()) / 2)
        login = KubeLogin(
            server=grant.server,
            server_name=grant.server_name,
            proxy=grant.proxy,
            verify=grant.verify,
            authority=_content(grant.authority_file),
            certificate=_content(grant.certificate_file),
            key=_content(grant.key_file),
            authorization=grant.authorization.strip(),
            acts_as=grant.acts_as,
        )
        # Connections are pooled by TLS context, so a new token alone must not make a new one.
        same_tls = self._current and _tls_inputs(self._current[0]) == _tls_inputs(login)
        tls = self._current[1] if self._current and same_tls else grant.tls_context()
        self._good_until = good_until
        return login, tls

    def _kubeconfig(self) -> "Kubeconfig":
        if not self._has_file():
            raise InputError(f"{self._files}: no such kubeconfig")
        from towpath.kube.api.kubeconfig import Kubeconfig  # Its docstring says why so late.

        return Kubeconfig(self._files, self._context)

    def _has_file(self) -> bool:
        # Unlike Path's, these do not raise for a user who has no home, or may not enter it.
        files = map(os.path.expanduser, self._files.split(os.pathsep))
        return any(map(os.path.isfile, files))


def _pod_grant() -> Grant:
    """From what a kubelet sets and mounts."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise InputError("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT must both be set in a pod")
    token, authority = POD_ACCOUNT / "token", POD_ACCOUNT / "ca.crt"
    bearer = token.read_text()
    for file, content in ((token, bearer), (authority, authority.read_bytes())):
        if not content:
            raise InputError(f"{file} is empty")
    address = f"[{host}]" if ":" in host else host
    return Grant(f"https://{address}:{port}", f"Bearer {bearer}", str(authority))


def _content(file: str | None) -> bytes:
    return Path(file).read_bytes() if file else b""


def _tls_inputs(login: KubeLogin) -> tuple[object, ...]:
    return login.verify, login.authority, login.certificate
