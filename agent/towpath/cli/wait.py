"""Sends requests, and follows each until nothing more can happen without a person."""

import time
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from towpath.cli.options import Format
from towpath.cli.request_flags import Waiting
from towpath.cli.terminal.diff import diff_lines
from towpath.cli.terminal.findings import finding_lines
from towpath.cli.terminal.output import ExitCode, tell
from towpath.cli.terminal.progress import progress_display
from towpath.cli.terminal.screen import line, print_lines
from towpath.client.follower import Follower
from towpath.client.installation import Installation
from towpath.client.lookups import (
    changes_cited,
    coordinator_of,
    follow_with_members,
    product_viewer,
    require_environment,
    state_with,
)
from towpath.client.requests import VALIDITY
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.events.requests import (
    CheckRequest,
    ReleaseRequest,
    RemoveDryRunRequest,
    Reply,
    Request,
    RollbackDryRunRequest,
    SuspendRequest,
)
from towpath.model.state.app import AppState
from towpath.model.state.rollout import Rollout
from towpath.model.text.durations import format_duration
from towpath.views.status.groups import group_targets
from towpath.views.status.overview import view_targets
from towpath.views.why.diff import plans_of, view_dry_run
from towpath.views.why.product_verdict import ProductVerdict, judge_product
from towpath.views.why.verdict import Goal, Until, Verdict, judge

if TYPE_CHECKING:
    from towpath.cli.requests import RequestSender

_EXIT_CODES = {"done": ExitCode.DONE, "failed": ExitCode.FAILED, "waiting": ExitCode.WAITING}
_REDRAW_EVERY = 0.5
_READING_SHARE = 4
"""A look at a rollout takes the longer the more targets it has. The journal is read this much longer."""
_LEAST_PATIENCE = timedelta(seconds=5)

_Result = tuple[ExitCode, dict[str, Any]]


async def send_and_wait(installation: Installation, sender: "RequestSender", waiting: Waiting) -> None:
    deadline, results = datetime.now(UTC) + waiting.timeout, sender.results
    apps = list(dict.fromkeys(request.key for request in sender.requests))
    # A coordinator that is restarting should not fail a build that has time.
    patience = min(max(waiting.timeout, _LEAST_PATIENCE), VALIDITY)
    # A stop must get through even for someone who may not read.
    is_urgent = isinstance(sender.requests[0], SuspendRequest)
    accepted = await sender.send_each(installation, patience) if is_urgent else {}
    if is_urgent and not accepted:
        return
    # Following first lets a misspelt --until be turned down before anything is sent.
    async with follow_with_members(installation, apps) as follower:
        if waiting.until and any(map(follower.is_product, apps)):
            raise InputError("--until: a product goes to one environment at a time, so give --wait")
        for app in filter(follower.configuration.pipelines.__contains__, apps):
            for name in waiting.until:
                require_environment(follower, app, name, "--until")
        if trouble := coordinator_of(follower).trouble:
            tell(f"warning: {trouble}")
        accepted = accepted or await sender.send_each(installation, patience, is_result=False)
        for number, reply in accepted.items():
            wait = _Wait(installation, follower, sender.requests[number], reply, waiting, deadline)
            results.note(number, *await wait.until_over(is_text=results.output is Format.TEXT))


class _Wait:
    def __init__(
        self,
        installation: Installation,
        follower: Follower,
        request: Request,
        reply: Reply,
        waiting: Waiting,
        deadline: datetime,
    ) -> None:
        self._installation, self._follower = installation, follower
        self._request, self._reply, self._app = request, reply, request.key
        self._waited, self._deadline = format_duration(waiting.timeout), deadline
        self._until = Until(waiting.until, waiting.one_is_enough) if waiting.until else None
        self._rollout: Rollout | None = None
        self._unarchived: dict[int, AppState] = {}

    @property
    def _position(self) -> int:
        return self._follower.partition_state(self._app).chain(self._app).position

    async def until_over(self, *, is_text: bool) -> _Result:
        while self._position < self._reply.position:
            if not await self._follower.poll(_REDRAW_EVERY) and self._is_late():
                raise TemporaryError("the request was accepted, but the journal has not shown it in time")
        if self._follower.is_product(self._app):
            return await self._until_product_ends(is_text)
        if isinstance(self._request, SuspendRequest):
            return await self._until_confirmed(self._request)
        if isinstance(self._request, RollbackDryRunRequest | RemoveDryRunRequest):
            return await self._until_planned(is_text)
        verdict = await self._until_judged()
        if is_text:
            print_lines(finding_lines(verdict.findings))
        if not verdict.final:
            self._tell_of_timeout()
        return _EXIT_CODES[verdict.result], verdict.to_json()

    async def _until_product_ends(self, is_text: bool) -> _Result:
        if (number := self._reply.answer.rollout) is None:
            return ExitCode.DONE, {"result": "done"}
        follower, told = self._follower, dict[str, str]()
        while True:
            if (verdict := self._judge_product(number)).final:
                await follower.catch_up()
                verdict = self._judge_product(number)
            for one in verdict.members:
                if one.state not in ("asked", told.get(one.app)):
                    told[one.app] = one.state
                    tell(f"{one.app} {one.version}: {one.state}")
            if verdict.final or self._is_late():
                break
            await follower.poll(_REDRAW_EVERY)
        if is_text:
            print_lines(finding_lines(verdict.findings))
        if not verdict.final:
            self._tell_of_timeout()
        return _EXIT_CODES[verdict.result], verdict.to_json()

    def _judge_product(self, number: int) -> ProductVerdict:
        viewer = product_viewer(self._follower, self._app)
        if (rollout := viewer.product.rollouts.get(number)) is None:
            raise PermanentError(f"a later request has replaced it; see: towpath history {self._app}")
        return judge_product(viewer, rollout, self._deadline)

    def _tell_of_timeout(self) -> None:
        tell(
            f"stopped waiting after {self._waited}, which stops nothing else; see: towpath status {self._app}"
        )

    async def _until_confirmed(self, request: SuspendRequest) -> _Result:
        """An edit that is made before that would still be put back."""
        follower = self._follower
        while True:
            world, began = follower.world(), time.process_time()
            unconfirmed = [
                one
                for one in view_targets(follower.app(self._app), request.environment, world, "")
                if one.repair == "stopping"
            ]
            silences = {one.target: world.silence(one.target.partition("/")[0]) for one in unconfirmed}
            if all(silences.values()) or self._is_late():
                break
            await self._read_on(began)
        for group in group_targets(unconfirmed):
            one = group.first
            busy = (
                "a rollout is still being applied there"
                if one.state == "updating"
                else "is its agent up to date?"
            )
            cause = group.remark(silence.cause if (silence := silences[one.target]) else busy)
            words = f"not confirmed on {group.title('target')}, so an edit there may not stay: {cause}"
            print_lines([line(words)], stderr=True)
        return ExitCode.WAITING if unconfirmed else ExitCode.DONE, {"unconfirmed": list(silences)}

    async def _until_planned(self, is_text: bool) -> _Result:
        follower = self._follower
        while (rollout := self._own_rollout()).is_open and not self._is_late():
            await follower.poll(_REDRAW_EVERY)
        changes = await changes_cited(self._installation, self._app, plans_of([rollout]))
        diff = view_dry_run(follower.app(self._app), rollout, follower.world(), changes)
        if is_text:
            print_lines(diff_lines(diff, summary=False), encoding="utf-8")
        result = "waiting" if rollout.is_open else "done" if rollout.phase == "succeeded" else "failed"
        return _EXIT_CODES[result], diff.to_json() | {"result": result}

    async def _until_judged(self) -> Verdict:
        follower = self._follower
        with progress_display() as draw:
            while True:
                began = time.process_time()
                verdict = await self._judge()
                if verdict.final:
                    # A poll may have ended in the middle of a transaction: between a failure and its restore.
                    await follower.catch_up()
                    verdict = await self._judge()
                draw(verdict.environments, coordinator_of(follower).trouble)
                if verdict.final or self._is_late():
                    return verdict
                await self._read_on(began)

    async def _read_on(self, began: float) -> None:
        """`began` is the CPU time before the last look."""
        until = time.monotonic() + _READING_SHARE * (time.process_time() - began)
        await self._follower.poll(_REDRAW_EVERY)
        while (left := until - time.monotonic()) > 0 and not self._is_late():
            await self._follower.poll(min(left, _REDRAW_EVERY))

    def _is_late(self) -> bool:
        return datetime.now(UTC) >= self._deadline

    def _own_rollout(self) -> Rollout:
        """The state drops an ended rollout once it is tried again, so it is kept here."""
        self._rollout = self._follower.app(self._app).rollouts.get(
            self._reply.answer.rollout or 0, self._rollout
        )
        if self._rollout is None:
            raise PermanentError(f"a later request has replaced it; see: towpath history {self._app}")
        return self._rollout

    async def _judge(self) -> Verdict:
        state, request = self._follower.app(self._app), self._request
        # A check may come before the release has a rollout there.
        is_early = self._reply.answer.rollout is None
        if isinstance(request, ReleaseRequest) or (isinstance(request, CheckRequest) and is_early):
            version = request.version
        else:
            version = self._own_rollout().version
        if version not in state.releases:
            # Bringing it back reads the whole chain, which is too much to do at every redraw.
            if self._position not in self._unarchived:
                self._unarchived = {self._position: await state_with(self._installation, state, version)}
            state = self._unarchived[self._position]
        return judge(state, Goal(version, self._deadline, self._rollout, self._until), self._follower.world())
