"""Every page at the end of each of the rules' own stories, which reach states that no test here names."""

import re

import pytest

from tests.rules import transcript
from tests.rules.commands import run
from tests.server.web.page_renderer import PageRenderer
from tests.views.conftest import SCENARIOS, ScenarioState
from towpath.server.web import pages, rollouts
from towpath.server.web import pages as clusters
from towpath.server.web import pages as fleet
from towpath.server.web import pages as history


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
async def test_every_page_can_be_laid_out(path):
    for story in re.split(r"(?m)^## ", path.read_text()):
        scene = ScenarioState()
        for written in re.findall(r"(?m)^> \S.*\n(?:>  .*\n)*", story):
            command = re.sub(r"(?m)^> ", "", written).removeprefix("given ")
            if command.split()[0] not in transcript.QUESTIONS:
                run(scene.fleet, command)
        show, state = PageRenderer(scene).show, scene.state()
        for page in (fleet.matrix, clusters.clusters, history.history):
            assert "</main>" in await show(page)
        for version in list(state.releases)[-1:]:
            assert "Targets" in await show(pages.app, app="shop")
            assert f"shop {version}" in await show(pages.release, app="shop", version=version)
            for name in scene.fleet.configuration.environments("shop"):
                assert f"in {name}" in await show(
                    rollouts.of_release, app="shop", version=version, environment=name
                )
        for number in list(state.rollouts)[-2:]:
            assert "Timeline" in await show(rollouts.by_number, app="shop", number=number)
