"""Signed journals, made by playing commands against the real rules."""

import re

from tests.rules.agents import Agent
from tests.rules.commands import run
from tests.rules.fleet import Fleet
from towpath.bus import topics
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.audit.export_file import SEAL, header_line, line_of
from towpath.model.base import content_hash
from towpath.model.events.status import StepResult
from towpath.model.events.storage import ExportSealed, Head
from towpath.views.reports.output import compile_document

PIPELINE = """
images registry.example.com/acme/web:stable
pipeline shop
  values: {replicas: 2}
  environments:
    - {name: dev, targets: [lab/shop]}
    - {name: prod-us, targets: [us-1/shop, us-2/shop], rollout: {waves: [1]}}
    - {name: prod-eu, targets: [eu/shop], start: manual}
"""


class TellingAgent(Agent):
    """Also reports its steps, as a real agent does. `twist` may change each report."""

    def _report(self, lane, report):
        order, told = lane.order, report
        if order.action == "apply" and report.phase in ("succeeded", "failed"):
            steps = {"before": order.recipe.before, "target": order.recipe.steps, "after": order.recipe.after}
            names = [step.title for step in steps[order.stage]][: 1 if report.phase == "failed" else None]
            actual = str(report.problems[0]) if report.phase == "failed" else "all is well"
            results = [
                StepResult(name=name, outcome=report.phase, actual=actual, started=self.now) for name in names
            ]
            told = report.model_copy(update={"steps": results})
        super()._report(lane, self._fleet.twist(told))
        lane.last = report


class Journal(Fleet):
    def __init__(self, script=""):
        super().__init__(TellingAgent)
        self.signer = Signer(PrivateKey(), "towpath", "towpath/coordinator")
        self.twist = lambda report: report
        self.messages, self.events, self.heads = [], [], {}
        self.listeners.append(self._sign)
        self.play(script)

    def play(self, script):
        for command in re.findall(r"(?m)^\S.*(?:\n .*)*", script):
            answer = run(self, command)
            assert answer is None or answer.accepted, answer
        return self

    def document(self, kind, version, *environments):
        chain, system = ([one for one in self.events if one.subject == key] for key in ("shop", "_system"))
        return compile_document(kind, version, environments, chain, self.heads["shop"].hash, system)

    def export(self, path):
        seal = self.signer.message(topics.JOURNAL, SEAL, ExportSealed(heads=self.heads))
        path.write_bytes(
            header_line("towpath", max((one.size for one in self.messages), default=0))
            + b"".join(map(line_of, [*self.messages, seal]))
        )
        return path

    def _sign(self, decided):
        if not hasattr(decided, "fact"):
            return
        head = self.heads.get(decided.key)
        position = head.position + 1 if head else 1
        event = self.signer.event(
            decided.fact,
            decided.key,
            time=decided.at,
            position=position,
            previous=head and head.hash,
            revision=decided.revision,
        )
        self.events.append(event)
        self.messages.append(self.signer.seal(topics.JOURNAL, decided.key, event))
        self.heads[decided.key] = Head(position=position, hash=content_hash(self.messages[-1].value))
