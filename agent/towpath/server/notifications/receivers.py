"""A notice as a CloudEvent, signed as Standard Webhooks describes, or as a message through Apprise."""

import asyncio
import base64
import hmac
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus

import aiohttp
from yarl import URL

from towpath.bus.signatures import CONTENT_TYPE, Signer
from towpath.model.documents.notification import Apprise, Notice, Webhook
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.runtime.extras import require_extra
from towpath.runtime.files import read_secret
from towpath.runtime.http import WEB_ERRORS, http_session, web_failure
from towpath.runtime.settings.serve import NotificationSettings
from towpath.runtime.tls import web_trust
from towpath.server.notifications.topic import QueuedNotice

_TIMEOUT = aiohttp.ClientTimeout(total=10)
_SHORTEST_KEY = 24
_ABOUT_THE_MESSAGE = (400, 413, 422)
_SECONDS = 30
_TONES = {
    **dict.fromkeys(("failed", "unhealthy", "silent"), "failure"),
    **dict.fromkeys(
        ("approval", "check", "rollback", "rolled-back", "drifted", "repaired", "overridden"), "warning"
    ),
    **dict.fromkeys(("succeeded", "recovered", "heard"), "success"),
}
# Services obey markup even in what Apprise hands them as text, and they share no way to escape it.
_LOOKALIKES = str.maketrans("<>[]*`~|\\", "\u2039\u203a\uff3b\uff3d\u2217\u02cb\u223c\u2223\u2216")
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_MENTION = re.compile(r"@(?!sha256:)")


class MessageRefused(PermanentError):
    """The receiver refuses this very message, which must not hold up those behind it."""


async def call_webhook(
    webhook: Webhook, queued: QueuedNotice, signer: Signer, settings: NotificationSettings
) -> None:
    origin, key = allowed_origin(webhook.url, settings), _signing_key(webhook.secret, settings)
    body, now = queued.as_event(signer).model_dump_json(exclude_none=True).encode(), str(int(time.time()))
    signature = hmac.digest(key, f"{queued.id}.{now}.".encode() + body, "sha256")
    headers = {
        "content-type": CONTENT_TYPE,
        "webhook-id": queued.id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        **({"traceparent": queued.traceparent} if queued.traceparent else {}),
    }
    try:
        trust = web_trust(settings.ca_file)
        # A session of its own, so that receivers share neither connections nor cookies.
        async with (
            http_session(_TIMEOUT, trust=trust, proxied=True) as session,
            session.post(webhook.url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            status = response.status
    except WEB_ERRORS as error:
        raise web_failure(origin, error) from None
    if not HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
        raise (MessageRefused if status in _ABOUT_THE_MESSAGE else TemporaryError)(
            f"{origin}: answered {status}"
        )


def allowed_origin(address: str, settings: NotificationSettings) -> str:
    try:
        origin = str(URL(address).origin())
    except ValueError:
        raise InputError("the webhook's URL is not valid") from None
    for allowed in settings.origins:
        usual_port = ":443" if allowed.startswith("https:") else ":80"
        # A star never reaches into the port.
        if re.fullmatch("[^:]*".join(map(re.escape, allowed.removesuffix(usual_port).split("*"))), origin):
            return origin
    raise InputError(f"{origin} is not in serve.notifications.origins")


def _signing_key(name: str, settings: NotificationSettings) -> bytes:
    text = _named_secret(name, settings).removeprefix("whsec_")
    with suppress(ValueError):
        if len(key := base64.b64decode(text, validate=True)) >= _SHORTEST_KEY:
            return key
    raise InputError(f"the secret {name} is no signing key; `openssl rand -base64 32` makes one")


def inert(text: str) -> str:
    """Reads the same, but links, formats and mentions nothing."""
    return _MENTION.sub("@\u200b", _EMPHASIS.sub("\uff3f", text.translate(_LOOKALIKES)))


def message_of(notice: Notice) -> tuple[str, str]:
    """A title and a body. No line starts with a user's text, where `#` or `-` would mean something."""
    about = (notice.app, notice.version, notice.environment and f"in {notice.environment}", notice.cluster)
    signed = f"by {notice.by}" + (f": {notice.reason}" if notice.reason else "")
    lines = [
        notice.summary,
        *(f"• {detail}" for detail in notice.details),
        *([signed] if notice.by else []),
        *(f"next: {step}" for step in notice.next),
    ]
    title = ": ".join(filter(None, ["Towpath", notice.event, " ".join(filter(None, about))]))
    return inert(title), inert("\n".join(lines))


async def tell_service(receiver: Apprise, notice: Notice, settings: NotificationSettings) -> None:
    url = _named_secret(receiver.secret, settings)
    # Not the loop's own threads, which look up names for everyone and which a dead service would use up.
    thread = ThreadPoolExecutor(1, "apprise")
    try:
        await asyncio.get_running_loop().run_in_executor(thread, _send, receiver.secret, url, notice)
    finally:
        thread.shutdown(wait=False)


def _send(name: str, url: str, notice: Notice) -> None:
    """Apprise's own messages are not passed on: they may quote the URL."""
    require_extra("notify")
    import apprise

    # Requests, which Apprise sends with, would put a login from ~/.netrc in place of the service's token.
    os.environ["NETRC"] = os.devnull
    asset = apprise.AppriseAsset(
        app_id="Towpath",
        app_desc="Towpath",
        image_url_mask="",
        image_url_logo="",
        async_mode=False,
        http_redirects=False,
    )
    services = apprise.Apprise(asset=asset)
    if not services.add(url) or len(services) != 1:
        raise InputError(f"the secret {name} does not hold exactly one Apprise URL")
    title, body = message_of(notice)
    tone = _TONES.get(notice.event, "info")
    with services.notify(body, title, tone, apprise.NotifyFormat.TEXT, timeout=_SECONDS) as result:
        if not result:
            raise TemporaryError(f"the service in the secret {name} did not take it")


def _named_secret(name: str, settings: NotificationSettings) -> str:
    if name not in settings.secrets:
        raise InputError(f"the secret {name} is not in serve.notifications.secrets")
    return read_secret(settings.secrets[name])
