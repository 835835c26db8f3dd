"""Lets one server at a time send.

No two clocks are compared. A sender stops `HOLD_SECONDS` after it last set out to renew its claim, and
another claims the next term only after it has seen no renewal for the longer `TAKEOVER_SECONDS`.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from towpath.model.errors import TemporaryError, TowpathError
from towpath.model.notification import SenderClaim
from towpath.server.notifications.board import Board

RENEW_SECONDS = 3.0
HOLD_SECONDS = 10.0
TAKEOVER_SECONDS = 15.0
_RELEASE_SECONDS = 1.0


@asynccontextmanager
async def tenure(board: Board) -> AsyncIterator[None]:
    """Waits for our turn. Its body is ended with a TemporaryError once the turn may be another's."""
    claim, began = await _win(board)
    try:
        async with asyncio.TaskGroup() as tasks:
            keeping = tasks.create_task(_keep(board, claim, began))
            yield
            keeping.cancel()
    finally:
        with suppress(TowpathError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                await board.post(claim.model_copy(update={"released": True}))


async def _win(board: Board) -> tuple[SenderClaim, float]:
    holder = secrets.token_hex(8)

    def is_free() -> bool:
        is_stale = time.monotonic() - board.claimed_at >= TAKEOVER_SECONDS
        return board.claim is None or board.claim.released or is_stale

    while True:
        while not is_free():
            with suppress(TimeoutError):
                async with asyncio.timeout(RENEW_SECONDS / 3):
                    await board.until(is_free)
        claim = SenderClaim(term=board.claim.term + 1 if board.claim else 1, holder=holder)
        began = time.monotonic()
        await board.seen(await board.post(claim))
        if board.claim == claim and time.monotonic() < began + HOLD_SECONDS:
            return claim, began


async def _keep(board: Board, claim: SenderClaim, renewed: float) -> None:
    while board.claim == claim:
        try:
            async with asyncio.timeout(renewed + HOLD_SECONDS - time.monotonic()):
                await asyncio.sleep(RENEW_SECONDS)
                renewed = time.monotonic()
                await board.seen(await board.post(claim))
        except TimeoutError:
            raise TemporaryError("the bus did not confirm in time that this server is the sender") from None
    raise TemporaryError("another server has become the sender")
