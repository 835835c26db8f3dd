"""Why a call is turned away, and with which status."""

from collections.abc import Mapping
from http import HTTPStatus

from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.rules.access import Refusal


class TurnedAway(PermanentError):
    def __init__(self, status: HTTPStatus, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, dict(headers or {})


class NotSignedIn(TurnedAway):
    def __init__(self, message: str) -> None:
        super().__init__(HTTPStatus.UNAUTHORIZED, message, {"www-authenticate": "Bearer"})


def turned_away(error: Exception) -> TurnedAway:
    match error:
        case TurnedAway():
            return error
        case Refusal():
            return TurnedAway(HTTPStatus.FORBIDDEN, str(error))
        case InputError():
            return TurnedAway(HTTPStatus.BAD_REQUEST, str(error))
        case TemporaryError():
            return TurnedAway(HTTPStatus.SERVICE_UNAVAILABLE, str(error), {"retry-after": "1"})
        case PermanentError():
            return TurnedAway(HTTPStatus.BAD_GATEWAY, str(error))
    return TurnedAway(HTTPStatus.INTERNAL_SERVER_ERROR, "the server failed; see its log")
