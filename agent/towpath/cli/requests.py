"""Sends a command's requests, follows them if asked to, prints the results and sets the exit code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import typer

from towpath.bus.keys import PrivateKey
from towpath.cli.options import Format
from towpath.cli.request_flags import Waiting
from towpath.cli.terminal.output import ExitCode, print_plain, show_json, tell
from towpath.client.installation import Installation, connect
from towpath.client.requests import ANSWER_TIMEOUT, send, signing_key
from towpath.model.errors import TowpathError
from towpath.model.events.requests import Answer, Reply, Request
from towpath.model.text.wording import listing
from towpath.runtime.lifetime import run_main
from towpath.runtime.settings.client import ClientSettings
from towpath.runtime.settings.loader import load_client_settings

_WORST_LAST = (ExitCode.DONE, ExitCode.WAITING, ExitCode.FAILED)


class Results:
    """Each request stands by itself, and the worst gives the exit code. Several make a list in JSON."""

    def __init__(self, requests: Sequence[Request], output: Format) -> None:
        self._requests, self.output = requests, output
        self._data: dict[int, dict[str, Any]] = {}
        self._codes: dict[int, ExitCode] = {}

    def answered(self, number: int, answer: Answer, *, is_result: bool = True) -> None:
        """An answer that is not the result yet goes to stderr."""
        self.note(number, ExitCode.DONE if answer.accepted else ExitCode.FAILED, answer.to_json())
        if answer.accepted and (self.output is Format.TEXT or not is_result):
            print_plain(answer.message, answer.details, stderr=not is_result)
        elif self.output is Format.TEXT:
            from towpath.cli.terminal.screen import line, print_lines

            place = f" in {_place(self._requests[number])}" if len(self._requests) > 1 else ""
            first = line((f"refused{place}: ", "red"), answer.message)
            print_lines([first, *(line(detail, indent=2) for detail in answer.details)], stderr=True)

    def note(self, number: int, code: ExitCode, data: dict[str, Any]) -> None:
        self._codes[number], self._data[number] = code, self._data.get(number, {}) | data

    @contextmanager
    def sending(self, number: int) -> Iterator[Request]:
        """An error then says what has become of the other requests."""
        try:
            yield self._requests[number]
        except TowpathError as error:
            if len(self._requests) > 1:
                unsent = listing(map(_place, self._requests[number + 1 :]))
                rest = f"; nothing was sent for {unsent}" if unsent else ""
                error.args = (f"{_place(self._requests[number])}: {error}{rest}",)
                error.data = {"results": self._listed()}
            raise

    def finish(self) -> ExitCode:
        if self.output is Format.JSON:
            show_json(self._listed() if len(self._requests) > 1 else self._data[0])
        undone = [_place(self._requests[number]) for number, code in self._codes.items() if code]
        if undone and len(self._requests) > 1:
            tell(f"not done in {listing(undone)}")
        return max(self._codes.values(), key=_WORST_LAST.index)

    def _listed(self) -> list[dict[str, Any]]:
        return [
            self._requests[number].model_dump(include={"app", "environment"}, exclude_none=True) | data
            for number, data in sorted(self._data.items())
        ]


def _place(request: Request) -> str:
    return "/".join(filter(None, (getattr(request, part, None) for part in ("app", "environment"))))


def submit(
    requests: Sequence[Request],
    config: Path | None,
    output: Format,
    waiting: Waiting | None = None,
    traceparent: str | None = None,
) -> None:
    raise typer.Exit(run_main(_submit(load_client_settings(config), requests, output, waiting, traceparent)))


async def _submit(
    settings: ClientSettings,
    requests: Sequence[Request],
    output: Format,
    waiting: Waiting | None,
    traceparent: str | None,
) -> ExitCode:
    sender = RequestSender(signing_key(settings), requests, Results(requests, output), traceparent)
    async with connect(settings) as installation:
        if waiting is None:
            await sender.send_each(installation)
        else:
            # Imported late: the rules and views are most of a command's start.
            from towpath.cli.wait import send_and_wait

            await send_and_wait(installation, sender, waiting)
    return sender.results.finish()


class RequestSender:
    def __init__(
        self, key: PrivateKey | None, requests: Sequence[Request], results: Results, traceparent: str | None
    ) -> None:
        self.requests, self.results = requests, results
        self._key, self._traceparent = key, traceparent

    async def send_each(
        self, installation: Installation, timeout: timedelta = ANSWER_TIMEOUT, *, is_result: bool = True
    ) -> dict[int, Reply]:
        """Gives those that were accepted, by their place among the requests."""
        accepted: dict[int, Reply] = {}
        for number in range(len(self.requests)):
            with self.results.sending(number) as request:
                reply = await send(installation, self._key, request, timeout, self._traceparent)
            self.results.answered(number, reply.answer, is_result=is_result)
            accepted |= {number: reply} if reply.answer.accepted else {}
        return accepted
