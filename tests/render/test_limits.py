"""Renders that would otherwise take the agent's memory or time."""

import pytest

from tests.render.checkouts import chart, config_map
from towpath.model import yaml_text
from towpath.model.errors import InputError, PermanentError


def templated(text):
    return chart("app") | {"app/templates/all.yaml": text}


async def test_a_chart_that_allocates_without_end_is_stopped(checkout):
    doubling = '{{ $text := "x" }}{{ range until 40 }}{{ $text = print $text $text }}{{ end }}'
    checkout.settings = {"memoryMegabytes": 400}
    with pytest.raises(
        InputError, match=r"app: helm needs more than 400 MiB; see `agent.render.memoryMegabytes`"
    ):
        await checkout.render(templated(doubling))


async def test_a_chart_that_computes_without_end_fails_for_good(checkout):
    checkout.settings = {"timeout": "1s"}
    with pytest.raises(InputError, match=r"app: helm did not finish within 1s; see `agent.render.timeout`"):
        await checkout.render(
            templated("{{ $all := until 9999 }}" + "{{ range $all }}" * 3 + "{{ end }}" * 3)
        )


async def test_a_chart_that_prints_too_much_is_refused(checkout, monkeypatch):
    monkeypatch.setattr("towpath.runtime.subprocesses.MAX_OUTPUT_BYTES", 2**20)
    with pytest.raises(PermanentError, match="helm printed more than 1 MiB"):
        await checkout.render(templated(config_map("large", text="{{ repeat 3000000 `x` }}")))


async def test_many_files_count_together(checkout):
    large = config_map("large", text="x" * 40 * 2**20).replace("data: {", "data: {\n")
    with pytest.raises(InputError, match="app: its manifests have more than 64 MiB"):
        await checkout.render({"app/a.yaml": large, "app/b.yaml": large})


@pytest.mark.parametrize("folder", ["app", "app/templates"], ids=["plain", "helm"])
async def test_aliases_count_across_the_files_of_a_render(checkout, folder, monkeypatch):
    monkeypatch.setattr(yaml_text, "MAX_ALIASED_NODES", 25)
    files = {
        f"{folder}/{name}.yaml": f"{config_map(name)}a: &a [1, 2, 3]\nb: [*a, *a, *a]\n" for name in "abc"
    }
    with pytest.raises(InputError, match=r"c\.yaml:\d+: aliases expand beyond 25 values"):
        await checkout.render(files | (chart("app") if folder != "app" else {}))
