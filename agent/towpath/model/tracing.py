"""W3C Trace Context. Towpath makes no spans: it only hands a build's `traceparent` on."""

import re
from typing import Annotated

from pydantic import BeforeValidator

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def valid_traceparent(text: object) -> str | None:
    """Anything else is dropped and not refused: broken tracing must not stop a release."""
    return text if isinstance(text, str) and _TRACEPARENT.fullmatch(text) else None


Traceparent = Annotated[str | None, BeforeValidator(valid_traceparent)]
