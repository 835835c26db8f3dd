"""HealthRules: the ones that users configure, and the ones that ship in rules.yaml."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from towpath.kube.health.conventions import judge_by_convention
from towpath.kube.health.verdict import State, Verdict
from towpath.model.base import KubeObject
from towpath.model.conditions import Condition, ConditionError
from towpath.model.patterns import fits
from towpath.model.steps import HealthRuleSpec
from towpath.model.validation import validate_strictly
from towpath.model.yaml_text import read_yaml


@cache
def shipped_rules() -> list[HealthRuleSpec]:
    [document] = read_yaml(files(__package__).joinpath("rules.yaml").read_bytes(), "rules.yaml")
    return [validate_strictly(HealthRuleSpec, rule) for rule in document.data]


def rule_for(rules: Iterable[HealthRuleSpec], group: str, kind: str) -> HealthRuleSpec | None:
    """An exact kind wins over a pattern, then an exact group, then the first."""
    matching = [rule for rule in rules if fits(group, rule.group) and fits(kind, rule.kind)]
    return min(matching, key=lambda rule: (rule.kind != kind, rule.group != group), default=None)


def judge_by_rule(rule: HealthRuleSpec, kube_object: KubeObject) -> Verdict:
    tests: list[tuple[State, str | None]] = [
        ("paused", rule.paused),
        ("failed", rule.failed),
        ("healthy", rule.healthy),
    ]
    try:
        held = (state for state, test in tests if test and Condition(test).holds(kube_object))
        state: State = next(held, "progressing")
    except ConditionError as error:
        # It may only be a status that is half written. Either way it is no pass, and the reason shows.
        return Verdict("progressing", f"its HealthRule {error}")
    return Verdict(state, _message(rule, kube_object) or _default_reason(state, kube_object))


def _message(rule: HealthRuleSpec, kube_object: KubeObject) -> str:
    try:
        return Condition(rule.message).text(kube_object).strip() if rule.message else ""
    except ConditionError as error:
        return f"its HealthRule {error}"


def _default_reason(state: State, kube_object: KubeObject) -> str:
    usual = judge_by_convention(kube_object)
    if usual.checked and (usual.state == "healthy") == (state == "healthy"):
        return usual.reason
    if state != "progressing":
        return f"its rule's `{state}` condition holds"
    return (
        "its rule's `healthy` condition does not hold yet" if kube_object["status"] else "has no status yet"
    )
