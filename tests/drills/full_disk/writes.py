"""Work gets a little more room at every attempt, so that each of its writes fails in turn."""

import itertools
import os
import re
import shutil
import tempfile

import pytest

from tests.git.servers import serving
from tests.render.checkouts import Checkout, chart, config_map, objects, write_files
from tests.support.services import run
from towpath.agent import lease
from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Partition, Topic
from towpath.git.cache import GitMirrors
from towpath.images import docker_config
from towpath.images.artifacts import Artifacts
from towpath.images.crane import Crane
from towpath.images.docker_config import RegistryLogin
from towpath.model.documents.source import Source
from towpath.model.errors import TemporaryError
from towpath.model.text.image_reference import ImageReference
from towpath.render import renderers
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.git import GitSettings
from towpath.runtime.settings.registry import RegistrySettings

each_resource = pytest.mark.parametrize("resource", ["pages", "files"])
LARGE = os.urandom(5000).hex()
"""More than a page, also when it is compressed."""


@pytest.fixture
def disk(mount, tmp_path, monkeypatch):
    """It holds the cache and every temporary file."""
    disk = mount(tmp_path / "disk", megabytes=1, files=100)
    monkeypatch.setenv("TMPDIR", str(disk.folder))
    monkeypatch.setattr(tempfile, "tempdir", str(disk.folder))
    monkeypatch.setattr(docker_config, "_IN_MEMORY", disk.folder)
    monkeypatch.setattr(renderers, "scratch_parent", lambda cache: cache / "scratch")
    return disk


async def sweep(disk, resource, begin):
    """`begin` gives a function that does the work in a new cache, and checks the result."""
    leftovers = []
    for room in itertools.count():
        work = await begin(cache := disk.folder / "cache")
        with disk.leaving(**{resource: room}):
            cause = await failure_of(work)
        assert cause is None or "no space left on device" in cause.lower(), cause
        if cause:
            await work()
        leftovers.append(sorted(one.stat().st_size for one in disk.folder.rglob("*") if one.is_file()))
        shutil.rmtree(cache, ignore_errors=True)
        if cause is None:
            assert room, "it must have failed at first"
            assert leftovers == [leftovers[-1]] * len(leftovers), "a failure leaves no file behind"
            return


async def failure_of(work):
    try:
        await work()
    except TemporaryError as error:
        return str(error)
    return None


@each_resource
async def test_a_fetch_and_a_checkout(disk, resource, git_repo):
    files = {"a.yaml": LARGE, "deep/b.yaml": "b"}
    commit = git_repo.commit(files)

    async def begin(cache):
        mirrors = GitMirrors(cache, GitSettings.model_validate({"waitForPush": "0s"}))

        async def work():
            assert await mirrors.resolve(git_repo.url, commit) == commit
            async with mirrors.checkout(git_repo.url, commit) as folder:
                assert {name: (folder / name).read_text() for name in files} == files

        return work

    await sweep(disk, resource, begin)


async def test_a_mirror_is_not_taken_for_damaged(disk, git_repo):
    mirrors = GitMirrors(disk.folder, GitSettings.model_validate({"waitForPush": "0s"}))
    commit = await mirrors.resolve(git_repo.url, git_repo.commit({"a.yaml": LARGE}))

    async def check_out():
        async with mirrors.checkout(git_repo.url, commit) as folder:
            assert (folder / "a.yaml").read_text() == LARGE

    git_repo.path.rename(git_repo.path.with_name("gone"))
    with disk.leaving(pages=1):
        assert "No space left on device" in await failure_of(check_out)
    await check_out()


@each_resource
async def test_an_artifact(disk, resource, build_registry, tmp_path):
    write_files(tmp_path / "files", {"a.yaml": LARGE})
    repo = f"oci://{build_registry.address}/config"
    run(
        "flux",
        "push",
        "artifact",
        f"{repo}:latest",
        "--path",
        tmp_path / "files",
        "--source=a",
        "--revision=b",
    )
    source = Source.model_validate({"repo": repo})
    digest = run("crane", "digest", repo.removeprefix("oci://")).strip()

    async def begin(cache):
        artifacts = Artifacts(AgentSettings.model_validate({"cache": cache}))

        async def work():
            async with artifacts.checkout(source, digest) as folder:
                assert (folder / "a.yaml").read_text() == LARGE

        return work

    await sweep(disk, resource, begin)


async def test_a_registrys_login(disk, build_registry):
    digest, image = build_registry.push("web:1"), ImageReference.parse(f"{build_registry.address}/web:1")
    crane = Crane(RegistrySettings(), {image.host: RegistryLogin("ada", "secret")})

    async def work():
        assert await crane.digest(image) == digest

    async def begin(_):
        return work

    await sweep(disk, "pages", begin)


@pytest.mark.parametrize("kind", ["download", "chart"])
async def test_a_render(disk, kind, tmp_path):
    write_files(tmp_path / "web", {"a.yaml": config_map("a", a=LARGE)})
    with serving(tmp_path / "web") as web:
        files = {
            "download": {"app/kustomization.yaml": f"resources: [{web.url}/a.yaml]"},
            "chart": chart("app") | {"app/templates/a.yaml": config_map("a", a=LARGE)},
        }

        async def begin(cache):
            checkout = Checkout(tmp_path / "checkout", cache)

            async def work():
                assert [one["data"] for one in objects(await checkout.render(files[kind]))] == [{"a": LARGE}]

            return work

        await sweep(disk, "pages", begin)


@each_resource
def test_an_agent_takes_a_name_for_its_lease(disk, resource):
    with disk.leaving(**{resource: 0}), lease._identity(disk.folder / "cache") as name:
        assert re.search(r"-[0-9a-f]{12}$", name)


async def test_the_embedded_bus_stores_all_of_a_commit_or_nothing(disk):
    settings, log = BusSettings(url=f"sqlite:{disk.folder}/bus.db", timeout="1s"), Partition("log")
    async with open_bus(settings) as bus:
        await bus.create([Topic("log", 1, {})])

        async def commit():
            await writer.commit([Message("log", key, LARGE.encode()) for key in "ab"], {log: 2})

        async def stored():
            async with bus.reader({log: 0}) as reader:
                return [one.key async for one in reader.drain()], await writer.consumed([log])

        async with bus.writer(0) as writer:
            for room in itertools.count():
                with disk.leaving(pages=room):
                    if (cause := await failure_of(commit)) is None:
                        break
                    assert cause == f"the bus at {disk.folder}/bus.db: database or disk is full"
                    assert await stored() == ([], {log: 0})
            assert room and await stored() == (["a", "b"], {log: 2})


async def test_the_embedded_bus_says_why_it_cannot_be_opened(disk, monkeypatch):
    monkeypatch.setattr("towpath.bus.sqlite.database._OPENING_SECONDS", 0)
    settings = BusSettings(url=f"sqlite:{disk.folder}/bus.db", timeout="1s")

    async def use():
        async with open_bus(settings) as bus:
            await bus.create([Topic("log", 1, {})])

    await use()
    for resource in ("files", "pages"):
        with disk.leaving(**{resource: 0}):
            assert "disk is full" in await failure_of(use)
    await use()
