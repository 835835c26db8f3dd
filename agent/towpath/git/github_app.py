"""Tokens of a GitHub App. Each serves one purpose in one repository, whatever else the App may do."""

import contextlib
import re
import time
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from towpath.git.urls import split_server
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.runtime.cache import Token
from towpath.runtime.files import read_file
from towpath.runtime.http import WEB_ERRORS, http_session, web_failure
from towpath.runtime.settings.git import GitHubApp, GitLogin
from towpath.runtime.tls import web_trust

_TOKEN_SECONDS = 3600
_NOT_INSTALLED = Token("", 600)
_PATIENCE = aiohttp.ClientTimeout(total=30, connect=10)
_REPOSITORY = re.compile(r"/(\w[-\w]*)/([-\w.]+?)(?:\.git)?/?", re.ASCII)
_HINTS = {
    301: "the repository has moved; use its new URL",
    401: "check `githubApp` in `{section}`, and this machine's clock",
    422: "the App needs the permission to {needs}",
}


class Purpose(NamedTuple):
    permissions: dict[str, str]
    needs: str
    """The same in the words of GitHub's settings page."""
    section: str
    """Of our settings."""


_FETCHING = Purpose({"contents": "read"}, "read Contents", "git.logins")


def api_of(login: GitLogin) -> str:
    """From the settings alone: whoever gets the App's assertion can act as the App."""
    if login.github_app and login.github_app.api_url:
        return login.github_app.api_url.rstrip("/")
    scheme, _, host = split_server(login.url)[0].lower().partition("://")
    is_cloud = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if is_cloud else f"{scheme}://{host}/api/v3"


async def installation_token(
    login: GitLogin, app: GitHubApp, url: str, purpose: Purpose = _FETCHING
) -> Token:
    """It is empty where the App is not installed, as a public repository needs none."""
    if not (found := _REPOSITORY.fullmatch(split_server(url)[1])):
        raise PermanentError(f"repository {url}: a GitHub App needs a URL like https://HOST/OWNER/NAME")
    owner, name = found.groups()
    api, assertion = api_of(login), _assertion(app)
    subject = f"GitHub App {app.id}: {api}"
    headers = {"Authorization": f"Bearer {assertion}", "Accept": "application/vnd.github+json"}
    trust = web_trust(login.ca_file, only=True)

    async def ask(method: str, path: str, field: str, body: object = None) -> str | None:
        async with session.request(method, URL(api + path), json=body, allow_redirects=False) as response:
            answer: Any = None
            with contextlib.suppress(ValueError):
                answer = await response.json(content_type=None)
        answer = answer if isinstance(answer, dict) else {}
        if response.status == 404 and method == "GET":
            return None
        if response.status in (200, 201) and re.fullmatch(r"[-\w.]+", str(answer.get(field) or "")):
            return str(answer[field])
        said = str(answer.get("message") or f"no {field}").replace(assertion, "…")[:200]
        problem = f"{subject} answers {response.status} ({said})"
        if _will_pass(response, said):
            raise TemporaryError(problem)
        hint = _HINTS.get(response.status, "see `githubApp` in `{section}`").format(**purpose._asdict())
        raise PermanentError(f"repository {url}: {problem}; {hint}")

    try:
        async with http_session(_PATIENCE, trust=trust, proxied=True, headers=headers) as session:
            if not (installation := await ask("GET", f"/repos/{owner}/{name}/installation", "id")):
                return _NOT_INSTALLED
            least = {"repositories": [name], "permissions": purpose.permissions}
            token = await ask("POST", f"/app/installations/{installation}/access_tokens", "token", least)
            return Token(str(token), _TOKEN_SECONDS)
    except WEB_ERRORS as error:
        if isinstance(failure := web_failure(subject, error), TemporaryError):
            raise failure from None
        raise PermanentError(f"repository {url}: {failure}; see `caFile` in `{purpose.section}`") from None


def _will_pass(response: aiohttp.ClientResponse, said: str) -> bool:
    """GitHub also answers 403 when a rate limit is used up."""
    is_limited = "Retry-After" in response.headers or "rate limit" in said.lower()
    return response.status >= 500 or response.status in (408, 429) or (response.status == 403 and is_limited)


def _assertion(app: GitHubApp) -> str:
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    key = None
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_pem_private_key(read_file(app.key_file), None)
    if not isinstance(key, RSAPrivateKey):
        raise InputError(f"{app.key_file}: not an unencrypted RSA key in PEM form, as GitHub gives an App")
    # GitHub takes none that is issued in its future, or that lasts beyond its next ten minutes.
    now = int(time.time())
    return jwt.encode({"iss": app.id, "iat": now - 60, "exp": now + 300}, key, "RS256")
