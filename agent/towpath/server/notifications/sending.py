"""Sends notifications for as long as any is configured and it is this server's turn."""

import asyncio

import structlog

from towpath.bus.signing import Signer
from towpath.model.documents import Notification
from towpath.model.errors import TemporaryError, TowpathError
from towpath.model.notification import NotificationSpec
from towpath.runtime.lifetime import first_cause
from towpath.runtime.metrics import Reading, exporting
from towpath.runtime.retry import backoff
from towpath.runtime.settings.notifications import NotificationSettings
from towpath.server.fleet import Fleet, Place
from towpath.server.notifications.board import Board, Letter
from towpath.server.notifications.couriers import Couriers
from towpath.server.notifications.scribe import Scribe
from towpath.server.notifications.services import tell_service
from towpath.server.notifications.tenure import tenure
from towpath.server.notifications.webhooks import call_webhook

_CONFIGURED = Reading("towpath_notifications_configured", "Notification documents.")
_SENDER = Reading("towpath_notification_sender", "1 on the server whose turn it is to send.")


class Notifier:
    def __init__(self, fleet: Fleet, signer: Signer, settings: NotificationSettings) -> None:
        self._fleet, self._signer, self._settings = fleet, signer, settings
        self._joined: Place = {}
        """Where the journal stood when this server began."""
        self._unasked: Place = {}
        """Where it stood when it was last seen with no Notification."""

    async def run(self) -> None:
        """Whatever goes wrong here, the server goes on answering."""
        log, pauses = structlog.get_logger(), backoff(longest=10)
        while True:
            try:
                await self._work()
            except Exception as error:
                if self._fleet.is_stopping:
                    return
                if isinstance(cause := first_cause(error), TowpathError):
                    log.warning("not sending notifications", cause=str(cause))
                else:
                    log.exception("not sending notifications")
                await asyncio.sleep(next(pauses))

    async def _work(self) -> None:
        await self._fleet.caught_up()
        self._joined = self._joined or self._fleet.place()
        while not self._documents():
            self._unasked = self._fleet.place()
            await self._fleet.moved_from(self._unasked, 60)
        with exporting(lambda: [_CONFIGURED.of(len(self._documents()))]):
            if self._signer.key.public not in self._server_keys():
                raise TemporaryError("no Identity with `speaksFor` has this server's key")
            installation = self._fleet.installation
            board = Board(installation.bus, self._signer, installation.name, self._server_keys)
            async with board.following(), tenure(board):
                await self._send(board)

    async def _send(self, board: Board) -> None:
        structlog.get_logger().info("sending notifications")
        await self._fleet.caught_up()
        scribe = Scribe(self._fleet, board, self._start(board), self._settings.silent_after)
        couriers = Couriers(board, self._documents, self._deliver)
        with exporting(lambda: [_SENDER.of(1)]):
            async with asyncio.TaskGroup() as tasks:
                working = [tasks.create_task(scribe.run()), tasks.create_task(couriers.run())]
                await board.until(lambda: not self._documents() and not any(board.letters.values()))
                for task in working:
                    task.cancel()

    def _start(self, board: Board) -> Place:
        """Without a bookmark that fits this journal, as after a restore, its past is not told again."""
        marked, ends = board.bookmark.offsets if board.bookmark else {}, self._fleet.place()
        fits = marked.keys() == ends.keys() and all(marked[number] <= ends[number] for number in ends)
        start = marked if fits else self._joined
        return {number: max(at, self._unasked.get(number, 0)) for number, at in start.items()}

    def _documents(self) -> dict[str, Notification]:
        return self._fleet.follower.configuration.notifications

    def _server_keys(self) -> set[str]:
        return self._fleet.follower.configuration.server_keys

    async def _deliver(self, spec: NotificationSpec, letter: Letter) -> None:
        if spec.webhook:
            await call_webhook(spec.webhook, letter, self._signer, self._settings)
        elif spec.apprise:
            await tell_service(spec.apprise, letter.notice, self._settings)
