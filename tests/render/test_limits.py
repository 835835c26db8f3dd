"""Renders that would otherwise take the agent's memory or time."""

import asyncio
import json

import pytest
import yaml

from tests.render.checkouts import chart, config_map, write_files
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.text import yaml as yaml_text
from towpath.render import context, memory
from towpath.render.memory import MemoryBudget, container_megabytes


def templated(text):
    return chart("app") | {"app/templates/all.yaml": text}


async def test_a_chart_that_allocates_without_end_is_stopped(checkout):
    doubling = '{{ $text := "x" }}{{ range until 40 }}{{ $text = print $text $text }}{{ end }}'
    checkout.settings = {"memoryMegabytes": 400}
    with pytest.raises(
        InputError, match=r"app: helm needs more than 400 MiB; see `agent.render.memoryMegabytes`"
    ):
        await checkout.render(templated(doubling))


@pytest.fixture
def allowances(monkeypatch):
    """In a pod of 2 GiB: at each start of a program, the allowances of all that are running."""
    monkeypatch.setattr(memory, "container_megabytes", lambda: 2048)
    running, seen, real = [], [], context.run_program

    async def run_program(command, **options):
        running.append(options["megabytes"])
        seen.append(list(running))
        try:
            return await real(command, **options)
        finally:
            running.remove(options["megabytes"])

    monkeypatch.setattr(context, "run_program", run_program)
    return seen


async def test_large_renders_take_turns_within_the_containers_memory(checkout, allowances):
    checkout.write(templated("{{ $_ := repeat 280000000 `x` }}" + config_map("large")))
    assert all(each.manifests for each in await asyncio.gather(*(checkout.render() for _ in range(3))))
    assert max(map(sum, allowances)) <= 1536
    assert sum(each[-1] == 1024 for each in allowances) == 3


async def test_a_small_render_runs_once(checkout, allowances):
    await checkout.render(templated(config_map("small")))
    assert allowances == [[256]]


async def test_a_render_that_the_container_cannot_hold_says_so(checkout, monkeypatch):
    monkeypatch.setattr(memory, "container_megabytes", lambda: 512)
    with pytest.raises(InputError, match="helm needs more than 256 MiB; raise the container's memory limit"):
        await checkout.render(templated("{{ repeat 280000000 `x` }}"))


@pytest.mark.parametrize(
    ("asked", "admitted"),
    [
        ([(256, "")] * 8, [0, 1, 2, 3, 4, 5]),
        ([(1024, "")] * 2 + [(256, "")] * 3, [0, 2, 3]),
        ([(256, "hung")] * 7 + [(256, "other"), (256, "")], [0, 1, 2, 7, 8]),
    ],
    ids=["small", "large", "downloads"],
)
async def test_small_runs_go_together_and_pass_what_must_wait(asked, admitted):
    budget, running, may_end = MemoryBudget(1024, 1536), [], asyncio.Event()

    async def run(number):
        async with budget.reserve(*asked[number]):
            running.append(number)
            await may_end.wait()

    tasks = [asyncio.create_task(run(number)) for number in range(len(asked))]
    await asyncio.sleep(0)
    assert running == admitted
    tasks.pop(0).cancel()
    may_end.set()
    await asyncio.gather(*tasks)


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {"memory.max": 2**31}, 2048),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": 2**30}, 1024),
        ("5:cpu:/x\n4:memory:/kubepods/app\n0::/", {"memory/memory.limit_in_bytes": 2**31}, 2048),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
    ],
)
def test_the_limit_is_read_from_either_version_of_cgroups(tmp_path, membership, limits, expected):
    files = {f"sys/fs/cgroup/{name}": f"{limit}\n" for name, limit in limits.items()}
    write_files(tmp_path, files | {"proc/self/cgroup": membership})
    assert container_megabytes(tmp_path) == expected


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


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump], ids=["json", "yaml"])
async def test_json_and_yaml_meet_the_limit_on_values_at_the_same_count(checkout, write, monkeypatch):
    odd = ['a \\" [{, b:', "", -1.5, None, True, {}, []]
    files = {f"app/{name}.json": write(yaml.safe_load(config_map(name)) | {"odd": odd}) for name in "ab"}
    monkeypatch.setattr(yaml_text, "MAX_NODES", 39)
    for _ in ("parsed", "remembered"):
        with pytest.raises(InputError, match=r"app/b\.json.*: more than 39 keys and values"):
            await checkout.render(files)
    monkeypatch.setattr(yaml_text, "MAX_NODES", 40)
    assert len((await checkout.render()).manifests) == 2


async def test_json_beyond_the_limit_is_refused_before_it_is_built(checkout, monkeypatch):
    monkeypatch.setattr(json.JSONDecoder, "raw_decode", lambda *_: pytest.fail("it was built"))
    large = '{"apiVersion": "v1", "kind": "List", "items": [' + "[]," * yaml_text.MAX_NODES + "[]]}"
    with pytest.raises(InputError, match=r"app/a\.json: more than 2000000 keys and values"):
        await checkout.render({"app/a.json": large})


async def test_a_plans_program_gives_its_memory_to_a_release_and_starts_again():
    budget, starts, may_end = MemoryBudget(1024, 1024), asyncio.Queue(), asyncio.Event()

    async def program():
        starts.put_nowait(asyncio.current_task())
        await may_end.wait()
        return "rendered"

    planning = asyncio.create_task(budget.with_what_is_spare(1024, program))
    first = await starts.get()
    async with budget.reserve(256):
        await asyncio.wait([first])
        assert first.cancelled() and starts.empty()
    await starts.get()
    may_end.set()
    assert await planning == "rendered"


async def test_a_mistake_that_only_quotes_a_full_disk_is_not_retried(checkout):
    with pytest.raises(InputError, match="disk quota exceeded"):
        await checkout.render(templated('{{ fail "the alert `disk quota exceeded` needs a receiver" }}'))


@pytest.mark.parametrize(
    "said",
    [
        "Error: write /tmp/x/charts/a.tgz: no space left on device",
        "Error: cannot save: mkdir charts: disk quota exceeded",
        "Error: write /tmp/x/a: copy_file_range: no space left on device",
    ],
)
async def test_a_renderer_that_cannot_write_is_tried_again(checkout, monkeypatch, said):
    real = context.run_program

    async def run_program(_, **options):
        return await real(["/bin/sh", "-c", 'echo "$0" >&2; exit 1', said], **options)

    monkeypatch.setattr(context, "run_program", run_program)
    with pytest.raises(TemporaryError, match="helm could not write a file"):
        await checkout.render(templated(config_map("small")))
