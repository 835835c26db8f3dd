"""Logins to the registries of AWS, Google and Azure, from the identity that the cloud gives this process.

A credential helper runs only once its registry has refused a request. These hosts also serve public images,
and outside its cloud a helper would wait for a metadata service at every call.
"""

import json
import math
import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from towpath.images.docker_config import RegistryLogin, has_login
from towpath.images.ecr import ECR_HOST
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.runtime.cache import Token, TokenCache
from towpath.runtime.programs import find_program
from towpath.runtime.subprocesses import Finished, run_program

# Whole names, because a helper hands its token to whichever host it is asked about.
_HELPERS = {
    ECR_HOST: "docker-credential-ecr-login",
    re.compile(r"([a-z]+\.)?gcr\.io|[-a-z0-9]+-docker\.pkg\.dev"): "docker-credential-gcr",
    re.compile(r"[-a-z0-9]+(\.[a-z0-9]+\.geo)?\.azurecr\.(io|cn|us)"): "docker-credential-acr-env",
}
_HELPER_SECONDS = 45
# A helper does not say when its token ends, and Google's metadata service gives out ones with minutes left.
KEEP_SECONDS = 180
_REFUSAL = re.compile(r"UNAUTHORIZED|DENIED|(status( code)?:?|: ) ?40[13]\b|credential not found")
_TROUBLE = re.compile(
    r"time(d )?out|deadline exceeded|connection (refused|reset)|EOF|Throttl|status ?code\W+(429|5\d\d)", re.I
)

_logins = TokenCache()


async def with_cloud_logins(
    hosts: Iterable[str],
    docker_config: Path | None,
    run: Callable[[Mapping[str, RegistryLogin]], Awaitable[Finished]],
) -> Finished:
    """Runs a registry client, and again with a new login for each cloud's host that refuses it."""
    hosts = [host for host in set(hosts) if _helper_for(host) and not has_login(docker_config, host)]
    logins = {}
    for host in [host for host in hosts if host in _logins]:
        with suppress(TemporaryError):
            logins[host] = await _login(host, _renew)
    while True:
        finished = await run(logins)
        if not (refusing := next((host for host in hosts if _was_refused(finished, host)), None)):
            return finished
        hosts.remove(refusing)
        if refused := logins.get(refusing):
            _logins.forget(refusing, f"{refused.username}:{refused.secret}")
        try:
            logins[refusing] = await _login(refusing, _ask_helper)
        except TowpathError as error:
            raise type(error)(f"{refusing} refused access, and {error}") from None


def _helper_for(host: str) -> str | None:
    return next((helper for pattern, helper in _HELPERS.items() if pattern.fullmatch(host)), None)


def _was_refused(finished: Finished, host: str) -> bool:
    cause = finished.stderr.rpartition("Error: ")[2]
    # `crane auth get` asks no registry, but is run only for one that wants a login.
    return bool(finished.code) and (
        b"credentials not found" in finished.stdout
        or (f"//{host}/" in cause and bool(_REFUSAL.search(cause)))
    )


async def _login(host: str, issue: Callable[[str], Awaitable[Token]]) -> RegistryLogin:
    username, _, secret = (await _logins.get(host, lambda: issue(host))).partition(":")
    return RegistryLogin(username, secret)


async def _renew(host: str) -> Token:
    """The old login may well still be good. If it is not, the refusal brings the helper's error out."""
    try:
        return await _ask_helper(host)
    except TowpathError as error:
        raise TemporaryError(str(error)) from None


async def _ask_helper(host: str) -> Token:
    helper = _helper_for(host) or ""
    with tempfile.TemporaryDirectory(prefix="towpath-helper-") as folder:
        # Amazon's helper would keep its token on disk, and tells only its log there why it failed.
        env = os.environ | {"AWS_ECR_CACHE_DIR": folder, "AWS_ECR_DISABLE_CACHE": "true"}
        command = [str(find_program(helper)), "get"]
        finished = await run_program(command, stdin=host.encode(), timeout=_HELPER_SECONDS, env=env)
        log = "".join(file.read_text(errors="replace") for file in Path(folder).glob("log/*"))
    if finished.code:
        logged = re.findall(r'level=error .*\berror="(.*)"', log)
        said = logged[-1] if logged else finished.stdout.decode(errors="replace") or finished.stderr
        cause = _without_secrets(said)
        raise (TemporaryError if _TROUBLE.search(cause) else PermanentError)(
            f"{helper} found no login: {cause}; give the agent an identity in that cloud, or a Docker login"
        )
    try:
        answer = json.loads(finished.stdout)
        return Token(f"{answer['Username']}:{answer['Secret']}", math.inf, renew_after=KEEP_SECONDS)
    except (ValueError, LookupError, TypeError):
        raise PermanentError(f"{helper} did not answer with a login") from None


def _without_secrets(text: str) -> str:
    """An identity service's error may quote the request."""
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search(r"(SECRET|TOKEN|PASSWORD|_KEY)$", name):
            text = text.replace(value, "…")
    return " ".join(re.sub(r"\?[^\s\"]+|(?<=://)[^/\s]+@|[-\w+=]{60,}", "…", text).split())[:500]
