"""Makes the object of an operator's StepTemplate, and judges it by the template's conditions."""

from dataclasses import replace

from towpath.agent.site import Outcome
from towpath.agent.steps.interface import Bench, Draft, ReadyStep, Run, StepKind
from towpath.agent.steps.single_object import bundle_of
from towpath.kube.health.judging import Judge, Verdict
from towpath.model.base import KubeObject
from towpath.model.conditions import Condition
from towpath.model.steps import Step


class Template(StepKind):
    async def draft(self, step: Step, bench: Bench) -> Draft:
        template = bench.recipe.templates[step.use]
        kube_object = bench.scope.fill_template(step, template)
        bundle = bundle_of(kube_object, step, bench.scope, kept=template.lifetime == "kept")
        expressions = {
            "succeeded": template.succeeded,
            "failed": template.failed,
            "message": template.message,
        }
        params = {name: Condition(text).expression for name, text in expressions.items() if text}
        wanted = f"has {' '.join(template.succeeded.split())}" if template.succeeded else "is healthy"
        return Draft(f"the {kube_object['kind']} {wanted}", params, bundle)

    async def run(self, step: ReadyStep, run: Run) -> Outcome:
        judge = TemplateJudge(step.params, Judge(run.recipe.health_rules))
        outcome = await run.deploy(judge)
        return replace(outcome, actual=judge.last_seen or outcome.actual)


class TemplateJudge:
    """It is only shown objects whose generation has been observed. Health fills in for absent conditions."""

    def __init__(self, expressions: dict[str, str], health: Judge) -> None:
        self._conditions = {name: Condition(text) for name, text in expressions.items()}
        self._health = health
        self.last_seen = ""

    def __call__(self, kube_object: KubeObject) -> Verdict:
        verdict = self._judge(kube_object)
        if (message := self._conditions.get("message")) and (text := message.text(kube_object)):
            verdict = replace(verdict, reason=text)
        self.last_seen = f"{kube_object['kind']}/{kube_object['metadata']['name']}: {verdict.reason}"
        return verdict

    def _judge(self, kube_object: KubeObject) -> Verdict:
        succeeded, failed = self._conditions.get("succeeded"), self._conditions.get("failed")
        if failed and failed.holds(kube_object):
            return Verdict("failed", f"`{_one_line(failed)}` holds")
        if succeeded and succeeded.holds(kube_object):
            return Verdict("healthy", f"`{_one_line(succeeded)}` holds")
        health = self._health.judge(kube_object)
        if succeeded is None or (failed is None and health.state == "failed"):
            return health
        return Verdict("progressing", f"`{_one_line(succeeded)}` does not hold yet")


def _one_line(condition: Condition) -> str:
    return " ".join(condition.expression.split())


KIND = Template()
