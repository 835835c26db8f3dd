"""Pieces of text that several commands print alike."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from rich.text import Text

from towpath.cli.screen import line, style_of
from towpath.model.durations import roughly
from towpath.model.status import Effect
from towpath.views.findings import Finding, cause_of
from towpath.views.journey import SETBACKS
from towpath.views.rollouts import RolloutView, TargetProgress


def ago(time: datetime, now: datetime) -> str:
    return f"{roughly(now - time)} ago"


def effects_in_words(effects: Mapping[Effect, int]) -> str:
    last_unchanged = sorted(effects.items(), key=lambda item: item[0] == "unchanged")
    return ", ".join(f"{count} {effect}" for effect, count in last_unchanged)


def target_in_words(target: TargetProgress) -> str:
    if target.state == "succeeded":
        return effects_in_words(target.effects)
    return target.message


def rollout_in_words(rollout: RolloutView) -> str:
    if not rollout.is_open:
        return rollout.message
    if rollout.waits:
        return "; ".join(map(cause_of, rollout.waits))
    wanted = "succeeded" if rollout.started else "prepared"
    done = Counter(target.state for target in rollout.targets)[wanted]
    parts = [f"wave {rollout.wave} of {rollout.waves}"] if rollout.waves > 1 and rollout.wave else []
    parts += [f"{done} of {len(rollout.targets)} targets {wanted}"] if len(rollout.targets) > 1 else []
    return ", ".join(parts)


def next_line(remedy: str, indent: int) -> Text:
    return line(("next: ", "dim"), (remedy, "bold"), indent=indent)


def finding_lines(findings: Iterable[Finding], now: datetime | None = None, indent: int = 0) -> list[Text]:
    """Given `now`, each says how old it is."""
    lines = []
    for finding in findings:
        age = ""
        if now and finding.since:
            is_over = finding.state in ("succeeded", *SETBACKS)
            age = f" ({ago(finding.since, now) if is_over else 'for ' + roughly(now - finding.since)})"
        lines.append(line((finding.headline, style_of(finding.state)), (age, "dim"), indent=indent))
        lines += [line(detail, indent=indent + 2) for detail in finding.details]
        lines += [next_line(remedy, indent + 2) for remedy in finding.next]
    return lines
