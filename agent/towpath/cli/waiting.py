"""`--wait`: sends a request and follows it until nothing more can happen without a person."""

from datetime import UTC, datetime, timedelta

from towpath.bus.keys import PrivateKey
from towpath.cli.answers import print_answer, report_answer
from towpath.cli.options import Format
from towpath.cli.output import ExitCode, show_json, tell
from towpath.cli.phrases import finding_lines
from towpath.cli.progress import progress_display
from towpath.cli.request_flags import Waiting
from towpath.cli.screen import print_lines
from towpath.client.following import Follower, follow
from towpath.client.installation import Installation
from towpath.client.lookups import coordinator_of, require_environment, state_with
from towpath.client.requesting import VALIDITY, send
from towpath.model.durations import format_duration
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.requests import ReleaseRequest, Reply, Request
from towpath.model.rollout import Rollout
from towpath.model.state import AppState
from towpath.views.verdict import Goal, Until, Verdict, judge

_EXIT_CODES = {"done": ExitCode.DONE, "failed": ExitCode.FAILED, "waiting": ExitCode.WAITING}
_REDRAW_EVERY = 0.5
_LEAST_PATIENCE = timedelta(seconds=5)


async def send_and_wait(
    installation: Installation,
    key: PrivateKey | None,
    request: Request,
    output: Format,
    waiting: Waiting,
    traceparent: str | None,
) -> ExitCode:
    deadline = datetime.now(UTC) + waiting.timeout
    # Following first lets a misspelt --until be turned down before anything is sent.
    async with follow(installation, [request.key]) as follower:
        for name in waiting.until if request.key in follower.configuration.pipelines else ():
            require_environment(follower, request.key, name, "--until")
        if trouble := coordinator_of(follower).trouble:
            tell(f"warning: {trouble}")
        # A coordinator that is restarting should not fail a build that has time.
        reply = await send(
            installation, key, request, min(max(waiting.timeout, _LEAST_PATIENCE), VALIDITY), traceparent
        )
        if not reply.answer.accepted:
            return report_answer(reply.answer, output)
        print_answer(reply.answer, stderr=True)
        verdict = await _Wait(installation, follower, request, reply, waiting, deadline).until_over()
    if output is Format.JSON:
        show_json(reply.answer.to_json() | verdict.to_json())
    else:
        print_lines(finding_lines(verdict.findings))
    if not verdict.final:
        waited = format_duration(waiting.timeout)
        tell(f"stopped waiting after {waited}, which stops nothing else; see: towpath status {verdict.app}")
    return _EXIT_CODES[verdict.result]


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
        self._installation, self._follower, self._reply, self._deadline = (
            installation,
            follower,
            reply,
            deadline,
        )
        self._app = request.key
        self._version = request.version if isinstance(request, ReleaseRequest) else None
        self._until = Until(waiting.until, waiting.one_is_enough) if waiting.until else None
        self._rollout: Rollout | None = None
        self._unarchived: dict[int, AppState] = {}

    @property
    def _position(self) -> int:
        return self._follower.ledger(self._app).chain(self._app).position

    async def until_over(self) -> Verdict:
        follower = self._follower
        while self._position < self._reply.position:
            if not await follower.poll(_REDRAW_EVERY) and self._is_late():
                raise TemporaryError("the request was accepted, but the journal has not shown it in time")
        with progress_display() as draw:
            while True:
                verdict = await self._judge()
                if verdict.final:
                    # A poll may have ended in the middle of a transaction: between a failure and its restore.
                    await follower.catch_up()
                    verdict = await self._judge()
                draw(verdict.environments, coordinator_of(follower).trouble)
                if verdict.final or self._is_late():
                    return verdict
                await follower.poll(_REDRAW_EVERY)

    def _is_late(self) -> bool:
        return datetime.now(UTC) >= self._deadline

    async def _judge(self) -> Verdict:
        state, version = self._follower.app(self._app), self._version
        if version is None:
            # The state drops an ended rollout once it is tried again, so it is kept here.
            self._rollout = state.rollouts.get(self._reply.answer.rollout or 0, self._rollout)
            if self._rollout is None:
                raise PermanentError(f"a later request has replaced it; see: towpath history {self._app}")
            version = self._rollout.version
        if version not in state.releases:
            # Bringing it back reads the whole chain, which is too much to do at every redraw.
            if self._position not in self._unarchived:
                self._unarchived = {self._position: await state_with(self._installation, state, version)}
            state = self._unarchived[self._position]
        return judge(state, Goal(version, self._deadline, self._rollout, self._until), self._follower.world())
