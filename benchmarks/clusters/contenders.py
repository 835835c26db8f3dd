"""The ways to deploy. Each has namespaces of its own, and is timed from when the new release is in Git."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from benchmarks.admin import document
from benchmarks.clusters.testbed import Place, Testbed, are_observed
from benchmarks.clusters.workloads import Workload
from benchmarks.measuring import Contender, timed
from towpath.kube.api.client import APPLY
from towpath.model.events.requests import ImageRequest, ReleaseRequest

Environments = Mapping[str, Sequence[str]]
"""The clusters of each, in order."""
ONE_TARGET: Environments = {"dev": ["lab"]}
_AS_IN_THE_AGENT = {"GOGC": "800", "GOMEMLIMIT": "204MiB"}


@dataclass(frozen=True)
class Releases:
    """What each round deploys."""

    testbed: Testbed
    objects: int
    base_image: str
    changes_all: bool
    """Or else only one image."""
    uses_kustomize: bool = True

    async def workload(self, name: str, number: int) -> Workload:
        if self.changes_all:
            return Workload(name, self.objects, self.base_image, self.base_image, str(number))
        return Workload(name, self.objects, self.base_image, await self.testbed.build(), "0")


async def towpath(releases: Releases, name: str, environments: Environments = ONE_TARGET) -> Contender:
    testbed, places = releases.testbed, await _places(releases.testbed, name, environments)
    repository = await testbed.new_repository()
    await testbed.admin.add([pipeline(name, repository.url, ".", places)])

    async def deploy(number: int) -> float:
        workload = await releases.workload(name, number)
        files = workload.kustomize_files() if releases.uses_kustomize else workload.plain_files()
        commit = await repository.commit(files)
        request = ReleaseRequest(app=name, version=testbed.admin.next_version(), commit=commit)
        seconds = await testbed.admin.time_releases([request], len(places))
        await _check(testbed, places, workload)
        return seconds

    return deploy


async def towpath_less_kustomize(releases: Releases, name: str) -> Contender:
    """Less the time that `kustomize build` takes for the same files, tuned as the agent tunes it."""
    whole, folder = await towpath(releases, name), releases.testbed.folder / f"files-of-{name}"
    folder.mkdir()

    async def deploy(number: int) -> float:
        for file, text in (await releases.workload(name, number)).kustomize_files().items():
            (folder / file).write_text(text)
        building = await timed(releases.testbed.run("kustomize", "build", folder, variables=_AS_IN_THE_AGENT))
        return await whole(number) - building

    return deploy


async def towpath_with_image_flag(releases: Releases, name: str) -> Contender:
    """The request names the new image, so the commit is always the same."""
    testbed, places = releases.testbed, await _places(releases.testbed, name, ONE_TARGET)
    repository = await testbed.new_repository()
    await testbed.admin.add([pipeline(name, repository.url, ".", places)])
    in_git = Workload(name, releases.objects, releases.base_image, await testbed.build("front"), "0")
    commit = await repository.commit(in_git.kustomize_files())

    async def deploy(_: int) -> float:
        image, version = await testbed.build("front"), testbed.admin.next_version()
        request = ReleaseRequest(
            app=name, version=version, commit=commit, images=[ImageRequest(reference=image)]
        )
        seconds = await testbed.admin.time_releases([request], len(places))
        await _check(testbed, places, replace(in_git, image=image))
        return seconds

    return deploy


async def script(releases: Releases, name: str, environments: Environments = ONE_TARGET) -> Contender:
    """It fetches and builds once, and serves the targets of an environment at the same time."""
    testbed, places = releases.testbed, await _places(releases.testbed, name, environments)
    repository, clone = await testbed.new_repository(), testbed.folder / f"clone-of-{name}"
    await testbed.run("git", "clone", "--quiet", repository.url, clone)

    async def to_target(place: Place, manifests: bytes, copying: asyncio.Task[bytes] | None) -> None:
        there = ("--context", place.cluster, "--namespace", place.namespace)
        if copying:
            await copying
        manifests = manifests.replace(testbed.registry().encode(), testbed.registry(place.cluster).encode())
        await testbed.run("kubectl", *there, "apply", "--server-side", "--filename=-", stdin=manifests)
        while not are_observed(
            json.loads(await testbed.run("kubectl", *there, "get", "deployments", "-ojson"))["items"]
        ):
            pass

    async def run(commit: str, image: str | None) -> None:
        await testbed.run("git", "-C", clone, "fetch", "--quiet")
        await testbed.run("git", "-C", clone, "checkout", "--quiet", commit)
        manifests = await testbed.run("kustomize", "build", clone)
        copies: dict[str, asyncio.Task[bytes]] = {}
        for targets in places.values():
            for cluster in {one.cluster for one in targets} - copies.keys():
                if image:
                    copy = image.replace(testbed.registry(), testbed.registry(cluster))
                    copies[cluster] = asyncio.create_task(testbed.run("crane", "copy", image, copy))
            await asyncio.gather(*(to_target(one, manifests, copies.get(one.cluster)) for one in targets))

    async def deploy(number: int) -> float:
        workload = await releases.workload(name, number)
        commit = await repository.commit(workload.kustomize_files())
        seconds = await timed(run(commit, None if releases.changes_all else workload.image))
        await _check(testbed, places, workload)
        return seconds

    return deploy


async def helm(releases: Releases, name: str) -> Contender:
    """From a folder: it fetches nothing and copies no image."""
    testbed, places = releases.testbed, await _places(releases.testbed, name, ONE_TARGET)
    [[place]], chart = places.values(), testbed.folder / f"chart-of-{name}"
    (chart / "templates").mkdir(parents=True)
    flags = ("--install", "--wait", "--qps=1000", "--burst-limit=2000")
    there = ("--kube-context", place.cluster, "--namespace", place.namespace)

    async def deploy(number: int) -> float:
        workload = await releases.workload(name, number)
        for file, text in workload.chart_files().items():
            (chart / file).write_text(text)
        seconds = await timed(testbed.run("helm", "upgrade", name, chart, *flags, *there))
        await testbed.check(place, [workload])
        return seconds

    return deploy


async def floor(
    testbed: Testbed, workloads: Callable[[int], Mapping[Place, Sequence[Workload]]]
) -> Contender:
    """A dry run of every object and then its apply, 16 at a time, and no wait for any controller."""
    await testbed.create_namespaces(workloads(0))

    async def deploy(number: int) -> float:
        placed = workloads(number)
        writes = [
            (
                testbed.clients[place.cluster],
                f"{place.collection(one['kind'])}/{one['metadata']['name']}",
                one,
            )
            for place, some in placed.items()
            for workload in some
            for one in workload.all_objects()
        ]
        started = time.perf_counter()
        for dry_run in (True, False):
            await asyncio.gather(
                *(
                    client.write("PATCH", path, one, APPLY, "floor", dry_run=dry_run)
                    for client, path, one in writes
                )
            )
        seconds = time.perf_counter() - started
        for place, some in placed.items():
            await testbed.check(place, some)
        return seconds

    return deploy


def pipeline(
    app: str, repo: str, path: str, places: Mapping[str, Sequence[Place]], **fields: object
) -> dict[str, object]:
    environments = [
        {"name": name, "targets": [one._asdict() for one in some]} for name, some in places.items()
    ]
    return document(
        "Pipeline", {"name": app}, source={"repo": repo, "path": path}, environments=environments, **fields
    )


async def _places(testbed: Testbed, name: str, environments: Environments) -> dict[str, list[Place]]:
    places = {
        environment: [Place(cluster, f"{name}-{environment}") for cluster in clusters]
        for environment, clusters in environments.items()
    }
    await testbed.create_namespaces(one for some in places.values() for one in some)
    return places


async def _check(testbed: Testbed, places: Mapping[str, Sequence[Place]], workload: Workload) -> None:
    await asyncio.gather(*(testbed.check(one, [workload]) for some in places.values() for one in some))
