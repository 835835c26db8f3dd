"""What a page is given, and what it gives back."""

import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Request

from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.rules.auth.visibility import Visibility
from towpath.server.errors import HttpError
from towpath.server.web.caches import PageCaches
from towpath.views.grouping import TargetFilter

T = TypeVar("T")

PER_PAGE = 50


@dataclass(frozen=True)
class PageContent:
    template: str
    views: dict[str, Any] = field(default_factory=dict)
    """They are laid out in another thread, so they must not be the follower's own state."""
    is_unfinished: bool = False
    """There will be more to show without any new entry, so the next call should not wait for one."""


@dataclass(frozen=True)
class ListPage(Generic[T]):
    items: Sequence[T]
    number: int
    total: int
    size: int = PER_PAGE

    @property
    def has_more(self) -> bool:
        return self.number < self.pages

    @property
    def pages(self) -> int:
        return max(1, -(-self.total // self.size))


@dataclass(frozen=True)
class PageRequest:
    caches: PageCaches
    request: Request
    visibility: Visibility
    since: float = field(default_factory=time.monotonic)
    """The page must reflect all that the server had read by then."""

    async def shared(
        self, apps: Collection[str] | None, work: Callable[[], Awaitable[T]], *parameters: Hashable
    ) -> T:
        """A view that is the same for every viewer of this path, given these parameters."""
        key = work.__qualname__, *self.request.path_params.values(), *parameters
        return await self.caches.views.view(key, apps, self.since, work)

    @property
    def only(self) -> TargetFilter:
        return TargetFilter.searching(self.asked("target"))

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def moment(self, name: str, later: timedelta = timedelta()) -> datetime | None:
        """As a browser's date and time fields give it, which is taken as UTC."""
        if not (text := self.asked(name)):
            return None
        try:
            given = datetime.fromisoformat(text)
            return given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC) + later
        except (ValueError, OverflowError):
            raise InputError(f"{name}: needs a date like 2026-07-01") from None

    def link(self, **changes: object) -> str:
        """To this page with other parameters, and from the first leaf unless they name one."""
        asked = {**self.request.query_params, "page": None, "diffs": None, **changes}
        return "?" + urlencode({name: value for name, value in asked.items() if value})

    @property
    def app(self) -> str:
        """The one in the address. Whether it exists is told only to those who may read it."""
        app: str = self.request.path_params["app"]
        self.visibility.require([app])
        follower = self.caches.journal.follower
        if not follower.knows(app):
            raise not_found(
                f"there is no pipeline {app}{suggestion(app, self.visibility.configuration.pipelines)}"
            )
        return app

    @property
    def page_number(self) -> int:
        return self._number("page")

    def _number(self, name: str) -> int:
        asked = self.asked(name) or "1"
        if not (asked.isascii() and asked.isdigit() and len(asked) < 7 and int(asked)):
            raise InputError(f"{name}: needs a number from 1")
        return int(asked)

    def page_of(self, items: Sequence[T], name: str = "page", size: int = PER_PAGE) -> ListPage[T]:
        """The last one, if the list has shrunk below the one that was asked for."""
        number = min(self._number(name), max(1, -(-len(items) // size)))
        return ListPage(items[(number - 1) * size : number * size], number, len(items), size)


def not_found(message: str) -> HttpError:
    return HttpError(HTTPStatus.NOT_FOUND, message)
