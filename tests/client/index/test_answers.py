"""Through the index, every question has the answer that a replay of the whole journal gives."""

import asyncio
import re
from pathlib import Path
from random import Random

import pytest

from tests.client.index.journals import Questions, played
from tests.simulation.history import History
from tests.simulation.product_history import ProductHistory
from tests.support.seeds import seeds
from towpath.model.events.facts import ReleaseUnarchived
from towpath.views.history.events import MILESTONES, Selection

SCENARIOS = Path(__file__).parents[2] / "rules/scenarios"
PIPELINE = """
pipeline shop
  environments: [{name: dev, targets: [lab/shop]}, {name: prod, targets: [us/shop, eu/shop]}]
"""


async def check(journal, entries, seed=0, rounds=3):
    """The index is brought up to date twice, and is behind in the end. The page follows all the way."""
    cache = None
    for end in sorted(Random(seed).sample(range(len(entries) // 2, len(entries)), 2)):
        await journal.add(entries[:end])
        cache = await journal.page(cache)
        await Questions(journal).page(cache, Selection(MILESTONES))
        await journal.index()
    await journal.add(entries)
    questions = Questions(journal)
    await questions.ask_some(seed, rounds)
    for one in (await journal.page(cache), await journal.page()):
        await questions.page(one, Selection(MILESTONES), skip=seed % 30)
        await questions.page(one, Selection(["failed", "configured"], "shop"))
    return questions


@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.parametrize("kind", [History, ProductHistory])
async def test_random_histories(new_journal, kind, seed):
    """They have clock jumps, rollbacks to archived releases, recalls, renames and imports."""
    await asyncio.to_thread((history := kind(seed)).run)  # It has an event loop of its own.

    questions = await check(await new_journal(), history.fleet.journal, seed)

    assert questions.found["history"]
    assert questions.found["status"]


@pytest.mark.parametrize("name", ["archive", "clocks", "recalls", "removals", "renames"])
async def test_the_longest_story_of_a_scenario(new_journal, name):
    story = max(re.split(r"(?m)^## ", (SCENARIOS / f"{name}.txt").read_text()), key=len)
    script = "".join(re.findall(r"(?m)^> (?:given )?(.*\n)", story))

    await check(await new_journal(), played(script).journal)


async def test_a_deleted_app_and_a_clock_that_was_set_back(new_journal):
    releases = "".join(f"release shop {number}\nwait 1h\n" for number in range(3))
    again = "".join(f"release shop b{number}\nwait 1h\n" for number in range(3))
    gone = "delete Pipeline/shop\n"
    script = f"{PIPELINE}{releases}{gone}coordinator clock -1m\n{PIPELINE}{again}{gone}"
    entries = played(script).journal
    # The rules would wait for a clock that is this wrong, but an import can bring such entries.
    entries[100:130] = [one._replace(at=entries[0].at) for one in entries[100:130]]

    await check(await new_journal(), entries, rounds=6)


@pytest.mark.parametrize("bus_url", ["sqlite", "kafka"], indirect=True)
async def test_images_and_commits_through_many_releases_and_back(new_journal, monkeypatch):
    monkeypatch.setattr("towpath.rules.decide.RECENT_RELEASES", 2)
    commits = [f"{number:02}" * 20 for number in range(10, 22)]
    script = f"history {' '.join(commits)}\nimages ghcr.io/acme/web:1 ghcr.io/acme/proxy:1{PIPELINE}"
    for number, commit in enumerate(commits):
        script += f"release shop {number} --commit {commit} --image ghcr.io/acme/web:{number}\nwait 1h\n"
    fleet, journal = played(script), await new_journal()
    questions = await check(journal, fleet.journal, rounds=1)

    assert {one.arrival.version for one in await questions.where("acme/proxy")} == {"0"}
    assert {one.arrival.version for one in await questions.where("acme/web")} == {"11"}
    for number, commit in enumerate(commits):
        assert [one.arrival.version for one in await questions.where(commit[:9])] == [str(number)] * 3

    played("agent lab rolls-back 5\nrollback shop --env prod --to 3", fleet)
    assert any(isinstance(one.fact, ReleaseUnarchived) for one in fleet.journal)
    await journal.add(fleet.journal)
    for _ in ("after the index's end", "within it"):
        questions = Questions(journal)
        assert {one.cluster for one in await questions.where("acme/web:3")} == {"us", "eu"}
        assert {one.cluster for one in await questions.where("acme/web:5")} == {"lab"}
        assert {one.cluster for one in await questions.where(commits[4])} == {"lab"}
        assert len(await questions.where(commits[2])) == 3
        await journal.index()
