"""Fills the user's cache with pinned programs. Runs may overlap, and may be killed at any moment."""

import asyncio
import os
import re
import shlex
import shutil
import time
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from towpath.model.errors import PermanentError, TowpathError
from towpath.runtime.files import locked
from towpath.runtime.programs.catalog import PROVIDERS, Package
from towpath.runtime.subprocesses import Overran, run_program

Progress = Callable[[str], object]
_JDK = "openjdk=17.0.18"
_OLDEST_JAVA = 17
_MAVEN = "maven=3.9.16"
_GO = "go-nocgo=1.26.3"
_NODE = "nodejs=24.16.0"
# kubernetes-server brings these along. They change the host's kernel settings, so they are not kept.
_NODE_PROGRAMS = ("kubelet", "kube-proxy", "kubeadm")
_KAFKA_PROJECT = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>towpath</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
# It loads most of what a broker needs, and then ends by itself, since it cannot find its own controller.
_UNREACHABLE_BROKER = """\
node.id=1
process.roles=broker,controller
listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:0
log.dirs=data
initial.broker.registration.timeout.ms=2000
"""
# Distribution's own command also links three clouds' storage libraries, which take minutes to compile.
_DISTRIBUTION_MAIN = """\
package main

import (
	"os"

	"github.com/distribution/distribution/v3/registry"
	_ "github.com/distribution/distribution/v3/registry/auth/htpasswd"
	_ "github.com/distribution/distribution/v3/registry/auth/token"
	_ "github.com/distribution/distribution/v3/registry/storage/driver/filesystem"
)

func main() {
	if registry.RootCmd.Execute() != nil {
		os.Exit(1)
	}
}
"""


async def ensure_programs(names: Iterable[str], progress: Progress = lambda _: None) -> None:
    """Fetches the pinned copy of each program that lacks one."""
    packages = {PROVIDERS[name].folder: PROVIDERS[name] for name in names}
    try:
        async with asyncio.TaskGroup() as tasks:
            for package in packages.values():
                if not package.is_fetched:
                    tasks.create_task(_fetch(package, progress))
    except* TowpathError as failures:
        raise failures.exceptions[0] from None


async def _fetch(package: Package, progress: Progress) -> None:
    title = f"{package.name} {package.version}"
    lock = package.folder.with_name(f"{package.folder.name}.lock")
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        async with locked(lock, lambda: progress(f"waiting for another process to fetch {title}")):
            if package.is_fetched:
                return
            progress(f"fetching {title}" + (", and compiling it" if package.origin == "go" else ""))
            started = time.monotonic()
            await _install(package)
            progress(f"fetched {title} in {time.monotonic() - started:.0f}s")
    except OSError as error:
        raise PermanentError(
            f"cannot fetch {title}: {error.filename or package.folder}: {error.strerror}; "
            "TOWPATH_CACHE chooses another folder"
        ) from None
    except TowpathError as error:
        raise PermanentError(f"cannot fetch {title}: {error}") from None


async def _install(package: Package) -> None:
    # Conda packages hold their own path, so they cannot be installed aside and then moved into place.
    scratch = package.folder.with_name(f"{package.folder.name}.scratch")
    for folder in (package.folder, scratch):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    try:
        await INSTALLERS[package.origin](package, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if missing := [name for name in package.programs if not package.path_of(name).exists()]:
        raise PermanentError(f"the package has no {', '.join(missing)}")
    package.receipt.touch()


# Installs one package into its folder, with its ecosystem's own client and that client's settings.


class _GoProgram(NamedTuple):
    module: str
    package: str = "."
    main: str = ""
    flags: tuple[str, ...] = ()


def _in_module(module: str, folder: str = "") -> _GoProgram:
    return _GoProgram(module, f"{module}/{folder}".rstrip("/"))


_GO_PROGRAMS = {
    "docker-credential-ecr-login": _in_module(
        "github.com/awslabs/amazon-ecr-credential-helper/ecr-login", "cli/docker-credential-ecr-login"
    ),
    "docker-credential-gcr": _in_module("github.com/GoogleCloudPlatform/docker-credential-gcr/v2"),
    "docker-credential-acr-env": _in_module("github.com/chrismellard/docker-credential-acr-env"),
    "registry": _GoProgram("github.com/distribution/distribution/v3", main=_DISTRIBUTION_MAIN),
    # Checking rules needs neither service discovery nor optimised code, and both are slow to compile.
    "promtool": _GoProgram(
        "github.com/prometheus/prometheus",
        "github.com/prometheus/prometheus/cmd/promtool",
        flags=("-tags=remove_all_sd", "-gcflags=all=-N -l"),
    ),
}


async def _from_conda(package: Package, scratch: Path) -> None:
    await _conda_install([f"{package.name}={package.version}"], package.folder, scratch)
    for program in _NODE_PROGRAMS:
        (package.folder / "bin" / program).unlink(missing_ok=True)


async def _kafka_from_maven(package: Package, scratch: Path) -> None:
    java, maven = await _usable_java(), shutil.which("mvn")
    trust = []
    if not (java and maven):
        await _conda_install([_JDK, _MAVEN], package.folder, scratch)
        java, maven = (package.folder / "bin/java").resolve(), str(package.folder / "bin/mvn")
        trust = _trust_as_this_machine_does(scratch)
    (scratch / "pom.xml").write_text(_KAFKA_PROJECT.format(version=package.version))
    libraries = package.folder / "kafka"
    await _build(
        [
            maven,
            "--batch-mode",
            "--quiet",
            f"-Dmaven.repo.local={scratch / 'repository'}",
            "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
            "-DincludeScope=runtime",
            f"-DoutputDirectory={libraries}",
        ],
        scratch,
        {
            "JAVA_HOME": str(java.parents[1]),
            "MAVEN_OPTS": " ".join([*trust, os.environ.get("MAVEN_OPTS", "")]),
        },
    )
    # Brokers here are small and short-lived, so the JVM is set for a quick start.
    options = ["-Xmx512m", "-XX:MetaspaceSize=128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    options += ["-XX:-UsePerfData", "-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UseTransparentHugePages"]
    options += ["-cp", f"{libraries}/*"]
    options += await _archive_classes([java, *options], package.folder / "kafka.jsa", scratch)
    launcher = package.path_of("kafka-run-class")
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([str(java), *options])} "$@"\n'))
    launcher.chmod(0o755)


async def _archive_classes(java: list[str | Path], archive: Path, scratch: Path) -> list[str]:
    """Gives the options with which a JVM maps Kafka's classes, and need not parse and verify them.

    Not every JVM can write an archive, and each passes over one that another has written.
    """
    (scratch / "kafka.properties").write_text(_UNREACHABLE_BROKER)
    formatting = ["kafka.tools.StorageTool", "format", "--cluster-id=towpath", "-c", "kafka.properties"]
    await _build([*java, *formatting], scratch, {})
    starting = [f"-XX:ArchiveClassesAtExit={archive}", "kafka.Kafka", "kafka.properties"]
    with suppress(Overran):
        await run_program([*java, *starting], cwd=scratch, timeout=120)
    return [f"-XX:SharedArchiveFile={archive}"] if archive.exists() else []


def _trust_as_this_machine_does(folder: Path) -> list[str]:
    """Options for a fetched JVM that runs in `folder`. Its own list lacks a company proxy's authority."""
    import ssl

    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    if not (authorities := ssl.create_default_context().get_ca_certs(binary_form=True)):
        return []
    with warnings.catch_warnings(action="ignore"):  # Some old roots break today's rules for serial numbers.
        entries = [pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), None) for der in authorities]
    (folder / "trusted.p12").write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return ["-Djavax.net.ssl.trustStore=trusted.p12"]


async def _usable_java() -> Path | None:
    if not (found := shutil.which("java")):
        return None
    # What is on PATH may be a version manager's shim, so the JVM is asked where it lives.
    said = (await run_program([found, "-XshowSettings:properties", "-version"], timeout=60)).stderr
    version = re.search(r"java\.specification\.version = (\d+)", said)
    home = re.search(r"java\.home = (.+)", said)
    return Path(home[1], "bin/java") if home and version and int(version[1]) >= _OLDEST_JAVA else None


async def _from_go(package: Package, scratch: Path) -> None:
    [name] = package.programs
    program = _GO_PROGRAMS[name]
    toolchain, module = scratch / "toolchain", scratch / "module"
    await _conda_install([_GO], toolchain, scratch)
    module.mkdir()
    if program.main:
        (module / "main.go").write_text(program.main)
    # Without the `go` line, the whole history of the module graph is downloaded.
    (module / "go.mod").write_text(
        f"module {name}\n\ngo 1.24\n\nrequire {program.module} v{package.version}\n"
    )
    flags = ["-mod=mod", "-modcacherw", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", *program.flags]
    await _build(
        [toolchain / "bin/go", "build", *flags, "-o", package.path_of(name), program.package],
        module,
        {
            "CGO_ENABLED": "0",
            "GOROOT": "",
            "GOTOOLCHAIN": "local",
            "GOWORK": "off",
            "GOPATH": str(scratch / "path"),
            "GOMODCACHE": str(scratch / "modules"),
            "GOCACHE": str(scratch / "objects"),
        },
    )


async def _from_npm(package: Package, scratch: Path) -> None:
    """A library. Its program is a Node.js whose scripts can `require` it."""
    [name], folder = package.programs, package.folder
    await _conda_install([_NODE], folder, scratch)
    options = ["--prefix", str(folder), "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    await _build(
        [folder / "bin/npm", "install", *options, f"{package.name}@{package.version}"],
        scratch,
        {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
            "npm_config_cache": str(scratch / "cache"),
        },
    )
    command = shlex.join(["env", f"NODE_PATH={folder / 'node_modules'}", str(folder / "bin/node")])
    package.path_of(name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    package.path_of(name).chmod(0o755)


async def _build(command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]) -> None:
    finished = await run_program(command, timeout=1800, cwd=folder, env={**os.environ, **variables})
    if finished.code != 0:
        said = f"{finished.stdout.decode(errors='replace')}\n{finished.stderr}".splitlines()
        causes = [line for line in said if line.strip() and not line.startswith("go: downloading")]
        raise PermanentError("\n  ".join([f"{Path(command[0]).name} failed:", *causes[:5]]))


async def _conda_install(specs: list[str], prefix: Path, scratch: Path) -> None:
    # Imported late: every process looks programs up, and few fetch them.
    import rattler
    from rattler import exceptions

    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=scratch / "packages", show_progress=False)
    except exceptions.SolverError as error:
        raise PermanentError(f"conda-forge has no build of it for this machine: {error}") from None
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        raise PermanentError(f"conda-forge cannot be reached; is this machine offline? {error}") from None
    except (exceptions.InstallerError, exceptions.IoError, exceptions.CacheDirError) as error:
        raise PermanentError(f"the download from conda-forge failed: {error}") from None


INSTALLERS: dict[str, Callable[[Package, Path], Awaitable[None]]] = {
    "conda": _from_conda,
    "maven": _kafka_from_maven,
    "go": _from_go,
    "npm": _from_npm,
}
