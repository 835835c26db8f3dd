"""Plays scenarios/*.txt. With REWRITE=1 it writes their transcripts anew, to be reviewed in the diff."""

import os
import re
from pathlib import Path

import pytest

from tests.rules import transcript
from tests.rules.commands import perform
from tests.rules.fleet import Fleet, through_json
from towpath.model.events.requests import SYSTEM
from towpath.rules.config.configuration import Configuration
from towpath.rules.engine import Engine
from towpath.rules.partition import PartitionState

SCENARIOS = sorted((Path(__file__).parent / "scenarios").glob("*.txt"))
# A command with its indented lines, a comment, or an empty line. All else is transcript.
_WRITTEN = re.compile(r"^(> \S.*\n(?:>  .*\n)*|#.*\n|\n)", re.MULTILINE)


class ScenarioRunner:
    def __init__(self, *, from_checkpoints):
        self._from_checkpoints = from_checkpoints
        self._begin()

    def play(self, text):
        played = ""
        for piece in _WRITTEN.findall(text):
            played += piece
            if piece.startswith("## "):
                self._begin()
            elif piece.startswith(">"):
                played += "".join(f"{line}\n" for line in self._run(re.sub(r"(?m)^> ", "", piece)))
        return played

    def _begin(self):
        self._fleet, self._replayed, self._lines = Fleet(), PartitionState(), []
        self._fleet.listeners.append(self._note)
        self._told_time = self._fleet.time

    def _run(self, command):
        fleet, (verb, *words) = self._fleet, command.split()
        if verb in transcript.QUESTIONS:
            return list(transcript.QUESTIONS[verb](fleet, *words))
        self._lines, offset = [], len(fleet.journal)
        answer = perform(fleet, command.removeprefix("given "))
        self._told_time = fleet.time
        fleet.settle()
        (self._checkpoint if self._from_checkpoints else self._replay)(fleet.journal[offset:])
        if verb == "given":
            assert answer is None or answer.accepted, answer
            return []
        return [*(transcript.answer_lines(answer) if answer else ()), *self._lines]

    def _note(self, entry):
        fleet = self._fleet
        lines = list(transcript.entry_lines(entry, with_app=len(fleet.configuration.pipelines) > 1))
        if lines and fleet.time != self._told_time:
            self._told_time = fleet.time
            self._lines.append(f"@ {fleet.time:%a %H:%M:%S}")
        self._lines += lines

    def _replay(self, entries):
        for key, fact, at, *_ in entries:
            self._replayed.apply(key, through_json(fact), at)
        assert _decided(self._replayed) == _decided(self._fleet.partition_state)

    def _checkpoint(self, entries):
        partition_state = self._fleet.partition_state
        # The replay shows that only these keys change. The others have been through a checkpoint as they are.
        keys = {entry.key for entry in entries}
        changed = _part(partition_state, keys)
        loaded = through_json(changed)
        assert _decided(loaded) == _decided(changed)
        loaded.apps = partition_state.apps | loaded.apps
        loaded.chains = partition_state.chains | loaded.chains
        loaded.configuration = (loaded if SYSTEM in keys else partition_state).configuration
        self._fleet.engine = Engine(loaded)


def _part(partition_state, keys):
    part = {
        "apps": {key: one for key, one in partition_state.apps.items() if key in keys},
        "chains": {key: one for key, one in partition_state.chains.items() if key in keys},
        "configuration": partition_state.configuration if SYSTEM in keys else Configuration(),
    }
    return partition_state.model_copy(update=part)


def _decided(partition_state):
    """An empty chain is made by merely looking at it."""
    return (
        partition_state.apps,
        partition_state.configuration,
        {key: one for key, one in partition_state.chains.items() if one.answers},
    )


@pytest.mark.parametrize("from_checkpoints", [False, True], ids=["running", "from-checkpoints"])
@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_the_rules_decide_as_the_transcript_says(path, from_checkpoints):
    played = ScenarioRunner(from_checkpoints=from_checkpoints).play(path.read_text())
    if os.environ.get("REWRITE") and not from_checkpoints:
        path.write_text(played)
    assert played == path.read_text()
