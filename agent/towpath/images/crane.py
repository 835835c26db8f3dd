"""Runs crane and cosign with the agent's logins and certificates, and sorts their failures."""

import base64
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from towpath.images.addresses import BadImage
from towpath.images.cloud_logins import with_cloud_logins
from towpath.images.docker_config import RegistryLogin, docker_variables, existing_file
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.model.text.image_reference import ImageReference, is_digest
from towpath.runtime.programs import find_program
from towpath.runtime.settings.registry import RegistrySettings
from towpath.runtime.subprocesses import Finished, run_program
from towpath.runtime.tls_proxy import tls_proxy


class DanglingManifest(TemporaryError):
    """The registry refuses a manifest until it has all that the manifest names, even its subject."""


LOOKUP_SECONDS = 60.0
NEEDS_INSECURE = "plain HTTP needs agent.registry.insecure"
_INSECURE_FLAGS = {"crane": ["--insecure"], "cosign": ["--allow-http-registry", "--allow-insecure-registry"]}
# Both programs print a registry's error code if it gave one, and else the HTTP status. The first row that
# fits decides. What fits none, such as a broken connection, is taken to be temporary.
_FAILURES: list[tuple[str, type[TowpathError], str]] = [
    (r"TOOMANYREQUESTS|status code (408|429|5\d\d)|no space left on device", TemporaryError, ""),
    (r"x509: ", PermanentError, "add its authority to agent.registry.caFile"),
    (
        r"HTTP response to HTTPS client|(?<!/v2/:) unexpected status code 426",
        PermanentError,
        NEEDS_INSECURE,
    ),
    (r"UNAUTHORIZED|DENIED|status code 40[13]", PermanentError, "check the name, and the agent's login"),
    (r"MANIFEST_BLOB_UNKNOWN", DanglingManifest, ""),
    (r"MANIFEST_UNKNOWN|NAME_UNKNOWN|NOT_FOUND|status code 404", BadImage, ""),
    (
        r"(NAME|TAG|MANIFEST)_INVALID|UNSUPPORTED|PRECONDITION|status code 4(0[059]|1[235])",
        PermanentError,
        "",
    ),
    (
        r"no such host|executable file not found|could not parse reference|unsupported MediaType",
        PermanentError,
        "",
    ),
    (r"(parsing|loading) config file", PermanentError, "check agent.registry.dockerConfig"),
    # Plain HTTP is also tried at `/v2/`, and refused, when a registry at a private address is merely down.
    (r"status code 426", TemporaryError, NEEDS_INSECURE),
]


async def run_with_access(
    settings: RegistrySettings,
    program: str,
    *arguments: str | Path,
    images: Sequence[ImageReference] = (),
    timeout: float = LOOKUP_SECONDS,
    given: Mapping[str, RegistryLogin] | None = None,
) -> Finished:
    """`images` are those that the arguments name. `given` logins, by host, win over all others."""
    is_insecure = any(image.host in settings.insecure for image in images)
    command = [find_program(program), *arguments, *(_INSECURE_FLAGS[program] if is_insecure else ())]
    env = dict(os.environ)
    if settings.ca_file:
        # Go goes on reading the system's certificate folders.
        env["SSL_CERT_FILE"] = str(existing_file(settings.ca_file, "caFile"))

    async def run(logins: Mapping[str, RegistryLogin]) -> Finished:
        with docker_variables(settings.docker_config, logins) as docker:
            async with tls_proxy(settings.insecure, settings.ca_file, verify=is_insecure) as proxy:
                return await run_program(command, timeout=timeout, env=env | docker | proxy)

    try:
        if given:
            return await run(given)
        return await with_cloud_logins((image.host for image in images), settings.docker_config, run)
    except OSError as error:
        raise TemporaryError(f"cannot run {program}: {error}") from None


def cause_of(finished: Finished) -> str:
    """The program's last word, without what may be secret: signed URLs and a credential helper's output."""
    cause = finished.stderr.rpartition("Error: ")[2].partition("\nerror during command execution")[0]
    cause = re.sub(r"\?[^\s\"]+|, out: `.*|; \[?map\[.*", "", cause, flags=re.DOTALL)
    cause = re.sub(r"((?:parsing|loading) config file).*", r"\1: it is not valid", cause, flags=re.DOTALL)
    return " ".join(cause.split())[:600] or f"exit code {finished.code}"


def known_failure(cause: str) -> TowpathError | None:
    for pattern, kind, advice in _FAILURES:
        if re.search(pattern, cause):
            return kind(f"{cause}; {advice}" if advice else cause)
    return None


class Crane:
    def __init__(self, settings: RegistrySettings, logins: Mapping[str, RegistryLogin] | None = None) -> None:
        self._settings, self._logins = settings, logins

    async def digest(self, image: ImageReference) -> str:
        """An index's own digest, not that of one platform. Raises BadImage if there is none."""
        digest = await self._run(["digest", str(image)], image)
        if not is_digest(digest):
            raise TemporaryError(f"{image.host} did not answer with a digest")
        return digest

    async def platforms(self, image: ImageReference) -> list[str]:
        """The digests of the images in an index. Raises BadImage if there is no manifest."""
        manifest = await self.manifest(image)
        try:
            return [
                entry["digest"]
                for entry in json.loads(manifest).get("manifests") or []
                # BuildKit lists its attestations so, and no node pulls them.
                if (entry.get("platform") or {}).get("os") != "unknown" and is_digest(entry["digest"])
            ]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise TemporaryError(f"{image.host} did not answer with a manifest") from None

    async def manifest(self, image: ImageReference) -> str:
        """crane checks it against the digest that it is asked for."""
        return await self._run(["manifest", str(image)], image)

    async def blob(self, address: ImageReference) -> bytes:
        seconds = self._settings.copy_timeout.total_seconds()
        finished = await run_with_access(
            self._settings, "crane", "blob", str(address), images=[address], timeout=seconds
        )
        _check(finished)
        return finished.stdout

    async def tags(self, image: ImageReference) -> list[str]:
        return (await self._run(["ls", image.repository], image)).split()

    async def copy(self, source: ImageReference, destination: ImageReference) -> None:
        seconds = self._settings.copy_timeout.total_seconds()
        await self._run(["copy", str(source), str(destination)], source, destination, timeout=seconds)

    async def authorization(self, image: ImageReference, challenge: str, *, push: bool) -> str | None:
        """The header that answers a registry's `WWW-Authenticate` for this repository, if we have a login."""
        if challenge.lower().startswith("bearer"):
            flags = ["--header", "--push"] if push else ["--header"]
            header = await self._run(["auth", "token", *flags, image.repository], image)
            return header.removeprefix("Authorization: ")
        finished = await run_with_access(
            self._settings, "crane", "auth", "get", image.host, images=[image], given=self._logins
        )
        if b"credentials not found" in finished.stdout:
            return None
        login = json.loads(_output(finished))
        return "Basic " + base64.b64encode(f"{login.get('Username')}:{login.get('Secret')}".encode()).decode()

    async def _run(
        self, arguments: list[str], *images: ImageReference, timeout: float = LOOKUP_SECONDS
    ) -> str:
        return _output(
            await run_with_access(
                self._settings, "crane", *arguments, images=images, timeout=timeout, given=self._logins
            )
        )


def _check(finished: Finished) -> None:
    if finished.code:
        cause = cause_of(finished)
        raise known_failure(cause) or TemporaryError(cause)


def _output(finished: Finished) -> str:
    _check(finished)
    return finished.stdout.decode(errors="replace").strip()
