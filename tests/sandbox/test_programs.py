"""Fetching is tested with an installer that needs no network. `make test` runs the real ones first."""

import asyncio

import pytest

from tests.support.sandbox import towpath
from tests.support.services import run
from towpath.model.errors import PermanentError
from towpath.runtime.programs import ensure_programs, find_program
from towpath.runtime.programs.installers import INSTALLERS


class Installer:
    def __init__(self):
        self.runs = 0
        self.begun, self.may_end = asyncio.Event(), asyncio.Event()

    async def __call__(self, package, scratch):
        self.runs += 1
        (package.folder / "bin").mkdir()
        for name in package.programs:
            package.path_of(name).touch()
        self.begun.set()
        await self.may_end.wait()


@pytest.fixture
def installer(tmp_path, monkeypatch):
    monkeypatch.setenv("TOWPATH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(INSTALLERS, "conda", installer := Installer())
    return installer


def test_the_listed_programs_are_the_pinned_versions():
    versions = {entry["name"]: entry["version"] for entry in towpath("tools", "--all", "-o", "json").json}
    for name in ("helm", "helm3", "kustomize"):
        assert versions[name] in run(name, "version")
    assert versions["registry"] in run("registry", "--version")
    assert not find_program("kube-apiserver").with_name("kubelet").exists()


async def test_the_pinned_copy_comes_before_the_one_on_path(installer, tmp_path):
    (tmp_path / "crane").touch(0o755)
    assert find_program("crane") == tmp_path / "crane"
    installer.may_end.set()
    await ensure_programs(["crane"])
    assert find_program("crane").is_relative_to(tmp_path / "cache")


@pytest.mark.parametrize("name", ["helm", "helm3"])
def test_a_missing_program_names_the_command_that_fetches_it(installer, name):
    with pytest.raises(PermanentError, match=f"`towpath tools {name}`"):
        find_program(name)


async def test_overlapping_runs_fetch_once(installer):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(ensure_programs(["crane"]))
        await installer.begun.wait()
        tasks.create_task(ensure_programs(["crane"], lambda _: installer.may_end.set()))
    assert installer.runs == 1


async def test_an_interrupted_fetch_does_not_count_and_is_redone(installer):
    async with asyncio.TaskGroup() as tasks:
        fetch = tasks.create_task(ensure_programs(["crane"]))
        await installer.begun.wait()
        fetch.cancel()
    with pytest.raises(PermanentError, match="not installed"):
        find_program("crane")
    installer.may_end.set()
    await ensure_programs(["crane"])
    assert find_program("crane").exists()


async def test_a_cache_that_cannot_be_written_is_named(installer, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(PermanentError, match=r"cannot fetch crane .*cache.*TOWPATH_CACHE"):
        await ensure_programs(["crane"])
