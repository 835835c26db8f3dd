"""What `--wait` shows on stderr: a picture that is redrawn on a terminal, and else a line per change."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.live import Live
from rich.text import Text

from towpath.cli.terminal.groups import group_words
from towpath.cli.terminal.screen import Part, badge, console, line, print_lines, table
from towpath.model.text.durations import roughly
from towpath.model.text.wording import listing
from towpath.views.grouping import MOST_LISTED
from towpath.views.phrases import rollout_in_words, target_in_words
from towpath.views.why.findings import cause_of
from towpath.views.why.progress import Stop
from towpath.views.why.rollouts import RolloutView, TargetProgress, group_progress, wave_of

Draw = Callable[[list[Stop], str], None]
"""Takes the environments, and what is wrong with the coordinator, if anything."""

_MOST_TARGETS = 8
_AILING = ("failed", "unhealthy", "unknown", "dropped", "waiting")
# Nothing has happened at such a stop or target that a log should have a line for.
_UNEVENTFUL = ("upcoming", "manual", "never", "pending", "ordered", "untouched")


@contextmanager
def progress_display() -> Iterator[Draw]:
    screen = console(stderr=True)
    if not (screen.is_interactive and screen.file.isatty()):
        yield Log().draw
        return
    with Live(console=screen, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:
        yield lambda stops, trouble: live.update(picture(stops, trouble), refresh=True)


class Log:
    def __init__(self) -> None:
        self._began = datetime.now(UTC)
        self._said: dict[str, set[tuple[str, str]]] = {}
        self._states: dict[str, str] = {}
        self._named: dict[tuple[int, str], set[str]] = {}
        self._counted: dict[int, object] = {}

    def draw(self, stops: list[Stop], trouble: str) -> None:
        news = [("coordinator", "unknown", trouble)] if trouble else []
        for stop in stops:
            news += self._news(stop.environment, stop.state, stop.rollout, _causes(stop))
            if restore := stop.restore:
                news += self._news(f"{stop.environment} (restore)", restore.state, restore, "")
        elapsed = f"[{roughly(datetime.now(UTC) - self._began):>5}] "
        lines = [
            line((elapsed, "dim"), f"{place}: {state}", f": {words}" if words else "")
            for place, state, words in news
            if self._is_new(place, state, words)
        ]
        if lines:
            print_lines(lines, stderr=True)

    def _is_new(self, place: str, state: str, words: str) -> bool:
        if self._states.get(place) != state:
            self._states[place], self._said[place] = state, set()
        is_new = (state, words) not in self._said[place]
        self._said[place].add((state, words))
        return is_new and state not in _UNEVENTFUL

    def _news(
        self, place: str, state: str, rollout: RolloutView | None, causes: str
    ) -> list[tuple[str, str, str]]:
        if rollout is None:
            return [(place, state, causes)]
        is_large = len(rollout.targets) > MOST_LISTED
        targets = [
            (f"{place} {one.target}", one.state, target_in_words(one))
            for one in (self._worth_naming(rollout) if is_large else rollout.targets)
            if one.state != "preparing" or one.message
        ]
        targets += self._counts(place, rollout) if is_large else []
        if rollout.is_open:
            wave = f"wave {rollout.wave} of {rollout.waves}" if rollout.waves > 1 and rollout.wave else ""
            whole = [(place, state, causes or wave)]
            return [*whole, *targets] if state in ("preparing", "running") else [*targets, *whole]
        return [*targets, (place, state, "")]

    def _worth_naming(self, rollout: RolloutView) -> Iterator[TargetProgress]:
        """The first few in each kind of trouble. The counts tell of the others."""
        for one in rollout.targets:
            kind = "retrying" if one.message.startswith("retrying") else one.state
            if kind == "retrying" or kind in _AILING:
                named = self._named.setdefault((rollout.id, kind), set())
                if len(named) < MOST_LISTED:
                    named.add(one.target)
                if one.target in named:
                    yield one

    def _counts(self, place: str, rollout: RolloutView) -> list[tuple[str, str, str]]:
        """At each tenth of the way, whenever trouble has doubled, and when the rollout's state changes."""
        counts, total = Counter(one.state for one in rollout.targets), len(rollout.targets)
        done = counts["succeeded" if rollout.started else "prepared"]
        mark = rollout.state, rollout.wave, 10 * done // total, [counts[one].bit_length() for one in _AILING]
        if self._counted.get(rollout.id) == mark:
            return []
        self._counted[rollout.id] = mark
        words = ", ".join(f"{count} {state}" for state, count in counts.most_common())
        return [(f"{place} targets", words, "")]


def _causes(stop: Stop) -> str:
    return "; ".join(map(cause_of, stop.waits))


def picture(stops: list[Stop], trouble: str) -> Text:
    now = datetime.now(UTC)
    rows: list[list[Part]] = []
    for stop in stops:
        rollout = stop.rollout
        words = _causes(stop) or (rollout_in_words(rollout) if rollout and stop.state != "failed" else "")
        if stop.state in ("upcoming", "manual"):
            words = f"after {listing(stop.after.names)}" if stop.after.names else ""
        took = roughly((rollout.ended or now) - rollout.opened) if rollout else ""
        is_idle = stop.state in _UNEVENTFUL
        rows.append(
            [(stop.environment, "bold"), badge(stop.state), (took, "dim"), (words, "dim" if is_idle else "")]
        )
        if rollout and stop.state in ("preparing", "running", "failed"):
            rows += _target_rows(rollout)
        if restore := stop.restore:
            rows.append(["  restore", badge(restore.state), "", "".join(restore.notes[:1])])
    lines = table(rows)
    lines += [badge("unknown", trouble)] if trouble else []
    text = Text("\n", no_wrap=True, overflow="ellipsis").join(one.split()[0] for one in lines)
    text.append("\n")
    return text


def _target_rows(rollout: RolloutView) -> list[list[Part]]:
    """The picture must fit the screen, so beyond a few lines each state has one."""
    groups = group_progress(rollout.targets, most=_MOST_TARGETS)
    if len(groups) > _MOST_TARGETS:
        groups = group_progress(rollout.targets, most=1)
    rows: list[list[Part]] = []
    for one in groups:
        words = "" if one.is_well and not one.is_single else target_in_words(one.first)
        wave = wave_of(one, rollout) if len(rollout.targets) > _MOST_TARGETS else ""
        rows.append(
            [
                f"  {one.title('target')}",
                badge(one.first.state),
                (wave, "dim"),
                group_words(one, words, hint=""),
            ]
        )
    return rows
