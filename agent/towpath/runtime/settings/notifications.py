import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from towpath.model.base import Duration, Model, Name
from towpath.runtime.settings.base import SettingsPath


def _check_origin(text: str) -> str:
    # The text is not quoted: people put passwords into URLs.
    if not re.fullmatch(r"https?://(\[[0-9a-f:.]+\]|[-*._a-z0-9]+)(:[0-9]{1,5})?", text):
        raise ValueError("should be like https://hooks.example.com, in lower case and with no path")
    return text


class NotificationSettings(Model):
    origins: list[Annotated[str, AfterValidator(_check_origin)]] = Field(default_factory=list)
    """Where webhooks may point: scheme, host and any unusual port, like `https://*.example.com`. Redirects
    are not followed. By default nowhere."""
    secrets: dict[Name, SettingsPath] = Field(default_factory=dict)
    """The files that a Notification may name. They are read for each message, so they can be rotated."""
    ca_file: SettingsPath | None = None
    """Authorities to trust for webhooks besides the system's, in PEM."""
    silent_after: Duration = timedelta(minutes=1)
    """How long a cluster or the coordinator must have been unknown before anyone is told."""
